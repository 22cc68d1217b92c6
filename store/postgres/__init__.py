"""The store in PostgreSQL. Importing this imports the driver."""

from capybara_collector.store.postgres.database import Postgres

__all__ = ["Postgres"]
