"""Deletes the oldest runs with all that only they use, and gives the disk back. Every step is a short transaction."""

from collections.abc import Iterator

from msgspec import Struct

from .database import Database
from .verdicts import forget_verdicts
from .writer import Writer

_SPANS_AT_ONCE = 500

# A run whose summary is stale is still getting spans. One with findings alone is as old as they are, and one whose
# spans have no time has no age.
_EXPIRED = """
    SELECT id, spans FROM runs WHERE end_ns < {before:d} AND due_ms IS NULL AND (end_ns > 0 OR spans = 0
        AND NOT EXISTS (SELECT 1 FROM findings WHERE run = runs.id AND time_ns >= {before:d}))
"""
_OLDEST = "SELECT id, spans FROM runs WHERE due_ms IS NULL ORDER BY end_ns"


class Tally(Struct):
    runs: int = 0
    spans: int = 0


def has_expired(db: Database, before: int) -> bool:
    return bool(db.execute(f"{_EXPIRED.format(before=before)} LIMIT 1"))


def forecast(db: Database, before: int, size: int | None) -> Tally:
    """What pruning would delete. For `size` it is an estimate, which takes all spans to be as large."""
    expired = dict(db.execute(_EXPIRED.format(before=before)))
    tally = Tally(len(expired), sum(expired.values()))
    excess = 0 if size is None else _excess(db, size)
    for key, spans in db.execute(f"{_OLDEST} LIMIT {max(excess, 0)}"):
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
        while self._delete(_EXPIRED.format(before=before), _SPANS_AT_ONCE):
            yield
        yield from self._db.drop_deleted_words()
        while size is not None and self._db.bytes_used() > size:
            # The index shrinks only when it is rebuilt, so the size alone would have too much deleted.
            excess, deleted, added = _excess(self._db, size), self.deleted.runs, self._added()
            while excess > 0 and self._db.bytes_used() > size and (weight := self._delete(_OLDEST, excess)):
                excess -= weight
                yield
            yield from self._db.drop_deleted_words()
            if self.deleted.runs == deleted or self._added() != added:
                break
        yield from self._db.free_disk()

    def _added(self) -> int:
        """Changes when runs or spans come, and not when they are deleted."""
        return _weight(self._db) + self.deleted.runs + self.deleted.spans

    def _delete(self, query: str, most: int) -> int:
        """Delete the first runs of `query`, and return their weight: one for each run and each span."""
        db, keys, weight = self._db, [], 0
        with db.transaction():
            for key, spans in db.execute(f"{query} LIMIT {_SPANS_AT_ONCE} {db.claiming}"):
                keys.append(key)
                weight += 1 + spans
                if weight >= min(most, _SPANS_AT_ONCE):
                    break
            for table in ("spans", "calls", "spending", "findings"):
                db.select(f"DELETE FROM {table} WHERE run IN {{rows}}", keys)
            traces = db.select("DELETE FROM runs WHERE id IN {rows} RETURNING trace", keys)
            forget_verdicts(db.location, [trace for (trace,) in traces])
            used = {body for (body,) in db.select("DELETE FROM body_runs WHERE run IN {rows} RETURNING body", keys)}
            db.bodies.delete_unused(sorted(used))
        self.deleted.runs += len(keys)
        self.deleted.spans += weight - len(keys)
        return weight


def _excess(db: Database, size: int) -> int:
    """The weight of runs to delete, so that the store comes to `size`."""
    used = db.bytes_used()
    return -(-_weight(db) * (used - size) // max(used, 1))


def _weight(db: Database) -> int:
    return int(db.value("SELECT COALESCE(SUM(1 + spans), 0) FROM runs"))
