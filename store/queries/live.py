"""Reads a store repeatedly over one connection, while another process writes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database, StoreError
from capybara_collector.store.opening import decoding, open_database
from capybara_collector.store.queries.clauses import limit_clause
from capybara_collector.store.reader import NEWEST_FIRST, Reader, RunFilter, RunRow

_FEW_STALE = 20
_WRITER_ALIVE_MS = 3000


class LiveReader(Reader):
    """A `Reader` with the extra queries that a live display needs."""

    def version(self) -> tuple[object, ...]:
        """A value that differs from the last snapshot's when there may be something new to see."""
        return self.store_id, self.db.data_version(), self._writer_is_busy

    def run_keys(self, wanted: RunFilter, limit: int | None = None) -> list[int]:
        """The matching runs' keys, newest first. They are fetched as one value, so other threads run meanwhile."""
        where, values = self.conditions(wanted)
        keys = f"SELECT id FROM {self.exact_runs} {where} {NEWEST_FIRST}{limit_clause(limit)}"
        listed = self.db.value(f"SELECT {self.db.comma_separated('id')} FROM ({keys}) newest", values)
        return [int(key) for key in listed.split(",")] if listed else []

    def runs_by_key(self, keys: list[int], hide_muted: bool = True) -> dict[int, RunRow]:
        """Those of these runs that still exist."""
        found = self.select_runs(f"WHERE id IN ({', '.join('?' * len(keys)) or 'NULL'})", keys, hide_muted)
        return {run.key: run for run in found}

    def holds(self, run: RunRow) -> bool:
        """Whether the run is still in the store, under the same key."""
        return bool(self.db.execute("SELECT 1 FROM runs WHERE id = ? AND trace = ?", (run.key, run.trace)))

    def records_of(self, key: int) -> int:
        """How many spans and log events a run has."""
        return int(self.db.value("SELECT COUNT(*) FROM spans WHERE run = ?", [key]))

    @cached_property
    def _writer_is_busy(self) -> bool:
        [(stale, due)] = self.db.execute("SELECT COUNT(*), MAX(due_ms) FROM runs WHERE due_ms IS NOT NULL")
        return bool(stale > _FEW_STALE and due > self.now // 10**6 - _WRITER_ALIVE_MS)

    @cached_property
    def exact_runs(self) -> str:
        """As in `Reader`, but stale runs are left to a busy writer, which is about to summarise them."""
        return "runs exact" if self._writer_is_busy else super().exact_runs


class LiveStore:
    """A lasting read connection, for one thread. A run loaded in one snapshot can be read further in a later one."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._db: Database | None = None

    @contextmanager
    def view(self, abandoned: Callable[[], bool] = bool) -> Iterator[LiveReader]:
        """Open a snapshot. Its queries stop with an error once `abandoned` returns true."""
        try:
            db = self._connection()
            with decoding(), db.snapshot(), db.interruptible(abandoned):
                yield LiveReader(db)
        except (StoreError, OSError) as error:
            raise CapybaraError(f"cannot read the store {self._location}: {error}") from error

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _connection(self) -> Database:
        if not self._db or self._db.is_replaced():
            self.close()
            self._db = open_database(self._location)
        return self._db
