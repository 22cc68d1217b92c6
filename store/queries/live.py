"""A store that is read again and again while another process writes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database, StoreError
from capybara_collector.store.opening import decoding, open_database
from capybara_collector.store.queries.clauses import limit_clause
from capybara_collector.store.queries.problems import beginning
from capybara_collector.store.reader import NEWEST_FIRST, Reader, RunFilter, RunRow, conditions

_FEW_STALE = 20
_WRITER_ALIVE_MS = 3000


class LiveReader(Reader):
    def version(self) -> tuple[object, ...]:
        """Differs from the last view's when there may be something new to see."""
        return self.store_id, self.db.data_version(), self._writer_is_busy

    def run_keys(self, wanted: RunFilter, limit: int | None = None) -> list[int]:
        """Newest first. Joined into one value, so that Python's other threads run while the database lists them."""
        where, values = conditions(wanted)
        keys = f"SELECT id FROM {self.exact_runs} {where} {NEWEST_FIRST}{limit_clause(limit)}"
        listed = self.db.value(f"SELECT {self.db.listed('id')} FROM ({keys}) newest", values)
        return [int(key) for key in listed.split(",")] if listed else []

    def runs_by_key(self, keys: list[int]) -> dict[int, RunRow]:
        """Those that are still there, without their muted findings."""
        found = self.select_runs(f"WHERE id IN ({', '.join('?' * len(keys)) or 'NULL'})", keys, hide_muted=True)
        return {run.key: run for run in found}

    def runs_with_problem(self, prefix: str) -> set[int]:
        """Those with a finding whose fingerprint begins so."""
        query = "SELECT run FROM findings WHERE fingerprint BETWEEN ? AND ? AND withdrawn = 0"
        return {key for (key,) in self.db.execute(query, beginning(prefix))}

    def holds(self, run: RunRow) -> bool:
        return bool(self.db.execute("SELECT 1 FROM runs WHERE id = ? AND trace = ?", (run.key, run.trace)))

    def records_of(self, key: int) -> int:
        """How many spans and log events a run has."""
        return int(self.db.value("SELECT COUNT(*) FROM spans WHERE run = ?", [key]))

    @cached_property
    def _writer_is_busy(self) -> bool:
        [(stale, due)] = self.db.execute("SELECT COUNT(*), MAX(due_ms) FROM runs WHERE due_ms IS NOT NULL")
        return bool(stale > _FEW_STALE and due > self._now // 10**6 - _WRITER_ALIVE_MS)

    @cached_property
    def exact_runs(self) -> str:
        """A busy writer is about to summarise its stale runs, so that work is not done here as well."""
        return "runs" if self._writer_is_busy else super().exact_runs


class LiveStore:
    """One connection, for one thread. A run loaded in one view can have its content read in a later one."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._db: Database | None = None

    @contextmanager
    def view(self, abandoned: Callable[[], bool] = bool) -> Iterator[LiveReader]:
        """Its queries stop with an error once `abandoned` holds."""
        try:
            db = self._connection()
            with decoding(), db.snapshot(), db.abandoning(abandoned):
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
