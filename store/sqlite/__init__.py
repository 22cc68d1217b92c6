"""The store in a SQLite file."""

from .database import Sqlite

__all__ = ["Sqlite"]
