"""All that differs between SQLite and PostgreSQL. The rest of the store is written once, in SQL that both take."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from capybara_collector.pipeline.model import Body
from capybara_collector.pipeline.storage.location import Location

Row = Sequence[Any]

DAMAGED = "it is damaged. Put a backup in its place, or move it away to begin an empty one"


class StoreError(Exception):
    """The database is locked, full, failing or out of reach. The message holds no password and no trace content."""


class AbandonedError(StoreError):
    """See `Database.abandoning`."""


class Bodies(ABC):
    """Keeps each distinct text once, and finds texts by their words. It works in its caller's transaction."""

    @abstractmethod
    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        """The id for each key of these bodies and JSON values, having inserted those that are new."""

    @abstractmethod
    def delete_unused(self, ids: Sequence[int]) -> None:
        """Those of these bodies that no run uses."""

    @abstractmethod
    def candidates(self, words: list[str]) -> Iterator[tuple[int, str, str]]:
        """The id, role and text of bodies that have all these words, the last cut short. Newest first."""


class Database(ABC):
    """One connection, for one thread. Its methods raise StoreError."""

    location: Location
    bodies: Bodies
    # Ends a SELECT whose rows the transaction wants to itself. Those that another has are passed over.
    claiming: ClassVar[str]
    # Called at the end of every transaction, and part of it.
    before_commit: Callable[["Database"], object] = bool

    @abstractmethod
    def close(self) -> None: ...

    # Queries

    @abstractmethod
    def execute(self, statement: str, values: Row = ()) -> list[Any]:
        """Each `?` stands for a value."""

    def value(self, query: str, values: Row = ()) -> Any:
        """The first of the first row, or None."""
        return next((row[0] for row in self.execute(query, values)), None)

    def store_id(self) -> str:
        """Random, and fixed when the store is created."""
        return str(self.value("SELECT value FROM meta WHERE key = 'id'"))

    @abstractmethod
    def select(self, statement: str, keys: Sequence[Any]) -> list[Any]:
        """`IN {rows}` stands for any number of keys, or of tuples. It may be run on a part of them at a time."""

    @abstractmethod
    def listed(self, expression: str) -> str:
        """The aggregate that joins values with commas."""

    @abstractmethod
    def abandoning(self, is_abandoned: Callable[[], bool]) -> AbstractContextManager[None]:
        """Queries raise AbandonedError once this holds. The transaction can go on."""

    # Bulk loading

    @abstractmethod
    def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """Insert rows that cannot be there yet."""

    @abstractmethod
    def upsert(self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str, action: str) -> list[Any]:
        """`action` follows `ON CONFLICT (key)`, and may return rows. If it updates, no two rows may share a key."""

    @abstractmethod
    def update(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """The first column says which row."""

    # Transactions

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, and on disk when it ends. Writing a row of `runs` locks all that belongs to the run."""

    @abstractmethod
    def lock(self, table: str) -> None:
        """Until the transaction ends, others that call this wait."""

    @abstractmethod
    def snapshot(self) -> AbstractContextManager[None]:
        """Later writes are not seen within it, and temporary tables go with it."""

    @abstractmethod
    def data_version(self) -> object:
        """Changes when others may have written."""

    # Upkeep. A server does most of it by itself.

    @abstractmethod
    def bytes_used(self) -> int:
        """Falls as soon as rows are deleted."""

    @abstractmethod
    def copy_to(self, target: Path, progress: Callable[[int, int | None], None]) -> None:
        """Back up into an empty file, while others write. `progress` is told the bytes written, and of how many."""

    def is_damaged(self) -> bool:
        """It may read the whole store."""
        return False

    def is_replaced(self) -> bool:
        """Whether `location` no longer leads to what this connection reads and writes."""
        return False

    def has_many_unindexed(self) -> bool:
        """Whether a write will soon have to call `index_words`."""
        return False

    def index_words(self) -> None:  # noqa: B027
        """Of the newest messages, which would else wait for more to come. Search finds them either way."""

    def has_deleted_words(self) -> bool:
        return False

    def drop_deleted_words(self) -> Iterator[None]:
        """Take them out of the search index, in small steps."""
        return iter(())

    def free_disk(self) -> Iterator[None]:
        """In small steps."""
        return iter(())

    def empty_log(self, timeout: float) -> bool:
        """Move the log into the file, and so be rid of what was deleted. False if a reader is in the way."""
        return True


def update_from(table: str, columns: Sequence[str], source: str) -> str:
    """The statement behind `Database.update`, once the rows are in `source`."""
    key, *changed = columns
    values = ", ".join(f"{column} = {source}.{column}" for column in changed)
    return f"UPDATE {table} SET {values} FROM {source} WHERE {table}.{key} = {source}.{key}"


def greatest(rows: Sequence[Row], key_width: int, ranked_width: int) -> list[Row]:
    """For `Database.upsert`: of the rows that begin with the same key, that whose next columns are greatest."""
    best: dict[Row, Row] = {}
    for row in rows:
        rival = best.setdefault(key := tuple(row[:key_width]), row)
        if tuple(row[key_width:][:ranked_width]) > tuple(rival[key_width:][:ranked_width]):
            best[key] = row
    return list(best.values())
