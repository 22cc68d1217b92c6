"""Deletes the oldest runs with all that only they use, and gives the disk back. Every step is a short transaction."""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from . import bulk, words
from .database import bytes_used, pragma
from .verdicts import forget_verdicts
from .writer import Writer

_SPANS_AT_ONCE = 500
_PAGES_AT_ONCE = 512

# A run whose summary is stale is still getting spans. One with findings alone is as old as they are, and one whose
# spans have no time has no age.
_EXPIRED = """
    SELECT id, spans FROM runs WHERE end_ns < :before AND due_ms IS NULL AND (end_ns > 0 OR spans = 0
        AND NOT EXISTS (SELECT 1 FROM findings WHERE run = runs.id AND time_ns >= :before))
"""
_OLDEST = "SELECT id, spans FROM runs WHERE due_ms IS NULL ORDER BY end_ns"


@dataclass
class Tally:
    runs: int = 0
    spans: int = 0


def has_expired(db: sqlite3.Connection, before: int) -> bool:
    return bool(db.execute(f"{_EXPIRED} LIMIT 1", {"before": before}).fetchall())


def forecast(db: sqlite3.Connection, before: int, size: int | None) -> Tally:
    """What pruning would delete. For `size` it is an estimate, which takes all spans to be as large."""
    expired = dict(db.execute(_EXPIRED, {"before": before}))
    tally = Tally(len(expired), sum(expired.values()))
    excess = 0 if size is None else _excess(db, size)
    for key, spans in db.execute(_OLDEST):
        if tally.runs + tally.spans >= excess:
            break
        if key not in expired:
            tally.runs += 1
            tally.spans += spans
    return tally


class Pruner:
    """Its generators pause between steps, so that writes can come between. It is safe to leave one at any point."""

    def __init__(self, writer: Writer) -> None:
        self._writer, self._db = writer, writer.db
        self.deleted = Tally()

    def prune(self, before: int, size: int | None) -> Iterator[None]:
        """Delete the runs that ended `before`, then the oldest until the store is at most `size` bytes.

        It does not chase what is written meanwhile, so it may then end over `size`.
        """
        while self._writer.refresh():  # so that every run's end is known
            yield
        while self._delete(_EXPIRED, {"before": before}, _SPANS_AT_ONCE):
            yield
        yield from self._rebuild_index()
        while size is not None and bytes_used(self._db) > size:
            # The index shrinks only when it is rebuilt, so the size alone would have too much deleted.
            excess, deleted, added = _excess(self._db, size), self.deleted.runs, self._added()
            while excess > 0 and bytes_used(self._db) > size and (weight := self._delete(_OLDEST, {}, excess)):
                excess -= weight
                yield
            yield from self._rebuild_index()
            if self.deleted.runs == deleted or self._added() != added:
                break
        yield from self._free_disk()

    def _added(self) -> int:
        """Changes when runs or spans come, and not when they are deleted."""
        return _weight(self._db) + self.deleted.runs + self.deleted.spans

    def _delete(self, query: str, parameters: dict[str, int], most: int) -> int:
        """Delete the first runs of `query`, and return their weight: one for each run and each span."""
        db, keys, weight = self._db, [], 0
        with self._writer.transaction():
            for key, spans in db.execute(f"{query} LIMIT {_SPANS_AT_ONCE}", parameters).fetchall():
                keys.append(key)
                weight += 1 + spans
                if weight >= min(most, _SPANS_AT_ONCE):
                    break
            for table in ("spans", "calls", "spending", "findings"):
                bulk.select(db, f"DELETE FROM {table} WHERE run IN {{rows}}", keys)
            traces = bulk.select(db, "DELETE FROM runs WHERE id IN {rows} RETURNING trace", keys)
            forget_verdicts(self._writer.path, [trace for (trace,) in traces])
            used = {
                body for (body,) in bulk.select(db, "DELETE FROM body_runs WHERE run IN {rows} RETURNING body", keys)
            }
            self._writer.bodies.delete_unused(sorted(used))
        self.deleted.runs += len(keys)
        self.deleted.spans += weight - len(keys)
        return weight

    def _rebuild_index(self) -> Iterator[None]:
        while words.is_stale(self._db):
            with self._writer.transaction():
                words.rebuild(self._db)
            yield

    def _free_disk(self) -> Iterator[None]:
        for _ in range(0, pragma(self._db, "freelist_count"), _PAGES_AT_ONCE):
            self._db.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")  # `execute` would free one page
            yield


def _excess(db: sqlite3.Connection, size: int) -> int:
    """The weight of runs to delete, so that the store comes to `size`."""
    used = bytes_used(db)
    return -(-_weight(db) * (used - size) // used)


def _weight(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT TOTAL(1 + spans) FROM runs").fetchone()[0])
