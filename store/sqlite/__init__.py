"""The store in a SQLite file."""

from capybara_collector.store.sqlite.database import Sqlite

__all__ = ["Sqlite"]
