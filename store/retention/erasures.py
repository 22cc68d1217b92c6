"""Reads and writes the deletion log, which tells pipelines what to remove from their own state.

A run that was erased on request is `blocked`: its trace id stays for good, and the writer ignores it. The row of a
pruned run is removed once every subscriber, which is a state folder, has acknowledged it.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from capybara_collector.pipeline.erasure.contracts import Erasure, Subscriber, UnreadDeletions
from capybara_collector.store.database import SET_META, Database
from capybara_collector.store.write.batch import WriteBatch

_COUNTER = "last erasure"
_SUBSCRIBER = "follower "
_DAY = 86400 * 10**9
_GIVEN_UP_AFTER = 30 * _DAY
_KEPT_PAST_A_DAY = 100_000  # the most rows older than a day that are kept for a stopped subscriber

_RENEW = """
    DO UPDATE SET id = excluded.id, time_ns = excluded.time_ns, blocked = excluded.blocked WHERE erasures.blocked = 0
"""
# A pruned run may have been sent or imported again since.
_UNREAD = """
    SELECT trace, blocked FROM erasures WHERE id > ? AND id <= ?
        AND (blocked = 1 OR NOT EXISTS (SELECT 1 FROM runs WHERE trace = erasures.trace AND received > 0))
"""


class Position(msgspec.Struct):
    """The last deletion that a subscriber has acknowledged, as stored in `meta`."""

    host: str
    folder: str
    store: str  # the store's path, so that a copy of the store does not wait for the original's subscribers
    last: int


def record(db: Database, traces: Sequence[str], blocked: bool) -> None:
    """Log deletions in the caller's transaction. The counter's row is a lock, so numbers rise in commit order."""
    if traces:
        first, now = db.add_to_counter(_COUNTER, len(traces)) - len(traces) + 1, time.time_ns()
        rows = [(id, trace, now, +blocked) for id, trace in enumerate(traces, first)]
        db.upsert("erasures", ("id", "trace", "time_ns", "blocked"), rows, "trace", _RENEW)


def erased(db: Database, among: Sequence[str] | None = None) -> list[str]:
    """The trace ids of the runs that were erased on request: all of them, or those `among` some."""
    query = "SELECT trace FROM erasures WHERE blocked = 1"
    rows = db.execute(query) if among is None else db.select(f"{query} AND trace IN {{rows}}", among)
    return [trace for (trace,) in rows]


def without(batch: WriteBatch, traces: set[str]) -> WriteBatch:
    """The batch less these runs and the texts that only they use. Blanks stay, since records refer by position."""
    records = [record for record in batch.records if record.trace not in traces]
    resources = {record.resource for record in records}
    used = {at for record in records for at in (*record.inputs, *record.outputs)}
    keys = {batch.messages[at][0] for at in used}
    return replace(
        batch,
        records=records,
        resources=[each if at in resources else b"" for at, each in enumerate(batch.resources)],
        messages=[each if at in used else (b"", "", "", False, None) for at, each in enumerate(batch.messages)],
        bodies=[body for body in batch.bodies if body.key in keys],
        findings=[finding for finding in batch.findings if finding.trace not in traces],
        scores=[score for score in batch.scores if score.trace not in traces],
    )


def unread(db: Database, subscriber: Subscriber, pruned_before: int) -> UnreadDeletions | None:
    """The subscriber's unacknowledged deletions. Its first call registers it."""
    after = _save(db, subscriber, 0)
    due = "SELECT MAX(id) FROM erasures WHERE id > ? AND (blocked = 1 OR time_ns <= ?)"
    if not (last := db.value(due, (after, pruned_before))):
        return None
    rows = db.execute(_UNREAD, (after, last))
    erased, pruned = (frozenset(trace for trace, blocked in rows if blocked == each) for each in (1, 0))
    return UnreadDeletions(Erasure(erased, pruned), last)


def acknowledge(db: Database, subscriber: Subscriber, last: int) -> None:
    _save(db, subscriber, last)
    forget_pruned(db, time.time_ns())


def forget_pruned(db: Database, before: int) -> None:
    """Delete the rows of runs pruned before this time that no subscriber needs, and subscribers that are long gone."""
    now, last = time.time_ns(), last_number(db)
    needed_after = last
    for id, position in _positions(db).items():
        oldest = db.value("SELECT time_ns FROM erasures WHERE id > ? ORDER BY id LIMIT 1", [position.last])
        if oldest and oldest < now - _GIVEN_UP_AFTER:
            db.execute("DELETE FROM meta WHERE key = ?", [_SUBSCRIBER + id])
        else:
            needed_after = min(needed_after, position.last)
    for up_to, time_ns in (needed_after, before), (last - _KEPT_PAST_A_DAY, now - _DAY):
        db.execute("DELETE FROM erasures WHERE blocked = 0 AND id <= ? AND time_ns <= ?", (up_to, time_ns))


def last_number(db: Database) -> int:
    """The number of the newest deletion."""
    return int(db.meta(_COUNTER) or 0)


def behind(db: Database, last: int) -> list[Subscriber]:
    """This store's subscribers that have not acknowledged the deletions up to this number."""
    return [
        Subscriber(id, position.host, position.folder)
        for id, position in _positions(db).items()
        if position.store == _file(db)
        if db.execute("SELECT 1 FROM erasures WHERE id > ? AND id <= ? LIMIT 1", (position.last, last))
    ]


def _positions(db: Database) -> dict[str, Position]:
    rows = db.execute(f"SELECT key, value FROM meta WHERE key LIKE '{_SUBSCRIBER}%'")
    return {key.removeprefix(_SUBSCRIBER): msgspec.json.decode(value, type=Position) for key, value in rows}


def _save(db: Database, subscriber: Subscriber, last: int) -> int:
    """Register the subscriber, move its position forward to `last`, and return the position."""
    saved = _positions(db).get(subscriber.id)
    position = Position(subscriber.host, subscriber.folder, _file(db), max(last, saved.last if saved else 0))
    if position != saved:
        db.execute(SET_META, (_SUBSCRIBER + subscriber.id, msgspec.json.encode(position).decode()))
    return position.last


def _file(db: Database) -> str:
    return str(db.location.resolve()) if isinstance(db.location, Path) else ""
