"""A store that is read again and again while another process writes it."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from ..pipeline.errors import CapybaraError
from .database import open_to_read, pragma
from .findings import limit_clause
from .reader import NEWEST_FIRST, Reader, RunFilter, RunRow, conditions

_FEW_STALE = 20
_WRITER_ALIVE_MS = 3000
_STEPS_BETWEEN_CHECKS = 20_000


class LiveReader(Reader):
    def version(self) -> tuple[object, ...]:
        """Differs from the last view's when there may be something new to see."""
        return self.store_id, pragma(self.db, "data_version"), self._writer_is_busy

    def run_keys(self, wanted: RunFilter, limit: int | None = None) -> list[int]:
        """Newest first. Joined into one value, so that Python's other threads run while SQLite lists them."""
        where, values = conditions(wanted)
        keys = f"SELECT id FROM {self.exact_runs} {where} {NEWEST_FIRST}{limit_clause(limit)}"
        (listed,) = self.db.execute(f"SELECT group_concat(id) FROM ({keys})", values).fetchone()
        return [int(key) for key in listed.split(",")] if listed else []

    def runs_by_key(self, keys: list[int]) -> dict[int, RunRow]:
        """Those that are still there, without their muted findings."""
        found = self.select_runs(f"WHERE id IN ({', '.join('?' * len(keys))})", keys, hide_muted=True)
        return {run.key: run for run in found}

    def runs_with_problem(self, prefix: str) -> set[int]:
        """Those with a finding whose fingerprint begins so."""
        query = "SELECT run FROM findings WHERE fingerprint BETWEEN ?1 AND ?1 || 'g' AND withdrawn = 0"
        return {key for (key,) in self.db.execute(query, [prefix])}

    def holds(self, run: RunRow) -> bool:
        return bool(self.db.execute("SELECT 1 FROM runs WHERE id = ? AND trace = ?", (run.key, run.trace)).fetchone())

    def records_of(self, key: int) -> int:
        """How many spans and log events a run has."""
        return int(self.db.execute("SELECT COUNT(*) FROM spans WHERE run = ?", [key]).fetchone()[0])

    @cached_property
    def _writer_is_busy(self) -> bool:
        stale, due = self.db.execute("SELECT COUNT(*), MAX(due_ms) FROM runs WHERE due_ms IS NOT NULL").fetchone()
        return bool(stale > _FEW_STALE and due > self._now // 10**6 - _WRITER_ALIVE_MS)

    @cached_property
    def exact_runs(self) -> str:
        """A busy writer is about to summarise its stale runs, so that work is not done here as well."""
        return "runs" if self._writer_is_busy else super().exact_runs


class LiveStore:
    """One connection, for one thread. A run loaded in one view can have its content read in a later one."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db: sqlite3.Connection | None = None
        self._inode = 0

    @contextmanager
    def view(self, abandoned: Callable[[], bool]) -> Iterator[LiveReader]:
        """Its queries stop with an error once `abandoned` holds."""
        try:
            db = self._connection()
            db.execute("BEGIN")
            db.set_progress_handler(abandoned, _STEPS_BETWEEN_CHECKS)
            try:
                yield LiveReader(db, self._path)
            finally:
                db.set_progress_handler(None, 0)
                db.rollback()
        except (sqlite3.Error, OSError) as error:
            raise CapybaraError(f"cannot read the store {self._path}: {error}") from error

    def close(self) -> None:
        if self._db:
            self._db.close()
            self._db = None

    def _connection(self) -> sqlite3.Connection:
        inode = self._path.stat().st_ino if self._path.exists() else 0
        if not self._db or inode != self._inode:
            self.close()
            self._db, self._inode = open_to_read(self._path), inode
        return self._db
