"""Opens a store in whichever database its location names."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

import msgspec
import zstandard

from capybara_collector.pipeline.errors import CapybaraError, missing_extra
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import DAMAGED, Database, StoreError
from capybara_collector.store.sqlite.database import Sqlite

_COMMAND_TIMEOUT = 30.0  # a busy pipeline leaves its locks only for moments


def open_database(location: Location, write: bool = False, timeout: float | None = None) -> Database:
    """Connect to a store. To write, it is created or migrated first.

    `timeout` is how many seconds to wait for a lock, where that should be longer than senders can wait. Raises
    CapybaraError, OSError or StoreError.
    """
    if isinstance(location, Path):
        return Sqlite(location, write, timeout)
    if not find_spec("psycopg"):
        raise CapybaraError(missing_extra("a store in PostgreSQL", "postgres"))
    from capybara_collector.store.postgres.database import Postgres

    return Postgres(location, write, timeout)


@contextmanager
def opened(location: Location, write: bool = False) -> Iterator[Database]:
    """Open a store for a command: it waits longer for locks, and raises every failure as a CapybaraError."""
    with (
        explained("write to" if write else "read", location),
        closing(open_database(location, write, _COMMAND_TIMEOUT if write else None)) as db,
    ):
        try:
            yield db
        except (LookupError, TypeError, ValueError) as error:
            # Damage can also show as a row that is missing, or is of the wrong shape.
            if not isinstance(error, UnicodeError) and _is_raised_by_store(error) and db.is_damaged():
                raise StoreError(DAMAGED) from error
            raise


@contextmanager
def explained(verb: str, location: Location) -> Iterator[None]:
    """Turn a StoreError into a CapybaraError that says "cannot VERB the store"."""
    try:
        with decoding():
            yield
    except StoreError as error:
        raise CapybaraError(f"cannot {verb} the store {location}: {error}") from error


@contextmanager
def decoding() -> Iterator[None]:
    """Turn a failure to decode a stored value into a StoreError. SQLite does not notice damage within a value."""
    try:
        yield
    except (msgspec.DecodeError, zstandard.ZstdError, UnicodeDecodeError) as error:
        raise StoreError(DAMAGED) from error


def _is_raised_by_store(error: Exception) -> bool:
    return Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(Path(__file__).parent)
