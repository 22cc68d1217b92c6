"""Opens a store in whichever database its location names."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..pipeline.errors import CapybaraError, missing_extra
from ..pipeline.storage.location import Location
from .database import Database, StoreError
from .sqlite import Sqlite

_COMMAND_PATIENCE = 30.0  # a busy pipeline leaves its locks only for moments


def open_database(location: Location, write: bool = False, patience: float | None = None) -> Database:
    """To write, it is created or brought up to date. Raises CapybaraError, OSError or StoreError.

    `patience` is how many seconds to wait for a lock, where that should be longer than senders can wait.
    """
    if isinstance(location, Path):
        return Sqlite(location, write, patience)
    if not find_spec("psycopg"):
        raise CapybaraError(missing_extra("a store in PostgreSQL", "postgres"))
    from .postgres import Postgres

    return Postgres(location, write, patience)


@contextmanager
def opened(location: Location, write: bool = False) -> Iterator[Database]:
    """For a command: it waits its turn, and a failure is a CapybaraError."""
    with (
        explained("write to" if write else "read", location),
        closing(open_database(location, write, _COMMAND_PATIENCE if write else None)) as db,
    ):
        yield db


@contextmanager
def explained(verb: str, location: Location) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise CapybaraError(f"cannot {verb} the store {location}: {error}") from error
