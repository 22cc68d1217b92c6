"""Keeps stored rollups up to date.

Writers only append to `changed_blocks`, so they never wait for each other. Building a rollup deletes the entries that
it can see before it reads, so a change that commits meanwhile leaves the block marked.
"""

import time
from collections.abc import Iterable, Sequence

from capybara_collector.store.database import Database
from capybara_collector.store.schema import rollups
from capybara_collector.store.schema.rollups import BLOCK

_INTERVAL = 10.0  # seconds, so that a block which keeps changing is not built over and over


def mark_changed(db: Database, keys: Iterable[int], sources: Iterable[str]) -> None:
    """Record, in the caller's transaction, that these runs' rows have changed."""
    blocks = {key // BLOCK for key in keys}
    db.load("changed_blocks", ("source", "block"), [(source, block) for source in sources for block in blocks])


def delete(db: Database, keys: Sequence[int]) -> None:
    """Delete the rollups that hold anything of these runs. Call it last in the transaction that deletes the runs."""
    if keys:
        db.lock("rollups")
        db.select("DELETE FROM rollups WHERE block IN {rows}", sorted({key // BLOCK for key in keys}))


class RollupBuilder:
    """Builds missing and outdated rollups, one in each step. The newest block is still filling, and has none."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._pending: list[tuple[str, int]] = []
        self._planned_at = time.monotonic()
        self._is_final = False

    def step(self, everything: bool) -> bool:
        """Build one rollup, if it is time to or `everything` is wanted. Returns whether more are waiting."""
        is_due = not self._pending and time.monotonic() - self._planned_at > _INTERVAL
        if is_due or (everything and not self._is_final):
            self._pending, self._planned_at, self._is_final = self._plan(), time.monotonic(), everything
        if self._pending:
            self._build(*self._pending.pop())
        self._is_final &= bool(self._pending)
        return bool(self._pending)

    def _plan(self) -> list[tuple[str, int]]:
        db = self._db
        newest = db.value("SELECT COALESCE(MAX(id), 0) FROM runs") // BLOCK
        if db.execute("SELECT 1 FROM changed_blocks WHERE block >= ? LIMIT 1", [newest]):
            with db.transaction():
                db.lock("rollups")
                for table in ("changed_blocks", "rollups"):
                    db.execute(f"DELETE FROM {table} WHERE block >= ?", [newest])
        return [
            (source, block)
            for source in (rollups.SOURCES if newest else ())
            for block in rollups.other_blocks(db, rollups.up_to_date(db, source))
            if block < newest
        ]

    def _build(self, source: str, block: int) -> None:
        db = self._db
        with db.transaction():
            db.lock("rollups")
            for table in ("changed_blocks", "rollups"):
                db.execute(f"DELETE FROM {table} WHERE block = ? AND source = ?", (block, source))
            rows = [(source, name, block, data) for name, data in rollups.compute(db, source, block).items()]
            db.load("rollups", ("source", "name", "block", "data"), rows)
