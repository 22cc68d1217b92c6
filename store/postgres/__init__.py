"""The store in PostgreSQL. Importing this imports the driver."""

from .database import Postgres

__all__ = ["Postgres"]
