"""The record of deleted runs, by which pipelines know to take them out of their own state.

A run that was erased on request is `blocked`: its trace id stays for good, and the writer ignores it. The row of one
that was pruned goes once every follower, which is a state folder, has acknowledged it.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from capybara_collector.pipeline.erasure.contracts import Erasure, Follower, Unread
from capybara_collector.store.database import Database
from capybara_collector.store.write.batch import WriteBatch

_COUNTER = "last erasure"
_FOLLOWER = "follower "
_DAY = 86400 * 10**9
_GIVEN_UP_AFTER = 30 * _DAY
_KEPT_PAST_A_DAY = 100_000  # rows, for a follower that is away

_COUNT = f"""
    INSERT INTO meta VALUES ('{_COUNTER}', ?) ON CONFLICT (key)
    DO UPDATE SET value = CAST(CAST(meta.value AS BIGINT) + CAST(excluded.value AS BIGINT) AS TEXT) RETURNING value
"""
_RENEW = """
    DO UPDATE SET id = excluded.id, time_ns = excluded.time_ns, blocked = excluded.blocked WHERE erasures.blocked = 0
"""
# A pruned run may have been sent or imported again since.
_UNREAD = """
    SELECT trace, blocked FROM erasures WHERE id > ? AND id <= ?
        AND (blocked = 1 OR NOT EXISTS (SELECT 1 FROM runs WHERE trace = erasures.trace AND received > 0))
"""


class Position(msgspec.Struct):
    """How far a follower has come, as `meta` keeps it."""

    host: str
    folder: str
    store: str  # the file that it follows, which a copy of the store is not
    last: int


def record(db: Database, traces: Sequence[str], blocked: bool) -> None:
    """In the caller's transaction. The counter's row is a lock, so that numbers rise in the order of commits."""
    if traces:
        first, now = int(db.value(_COUNT, [str(len(traces))])) - len(traces) + 1, time.time_ns()
        rows = [(id, trace, now, +blocked) for id, trace in enumerate(traces, first)]
        db.upsert("erasures", ("id", "trace", "time_ns", "blocked"), rows, "trace", _RENEW)


def erased(db: Database, among: Sequence[str] | None = None) -> list[str]:
    query = "SELECT trace FROM erasures WHERE blocked = 1"
    rows = db.execute(query) if among is None else db.select(f"{query} AND trace IN {{rows}}", among)
    return [trace for (trace,) in rows]


def without(delivery: WriteBatch, traces: set[str]) -> WriteBatch:
    """Less these runs, and the texts that only they use. Records refer to those by position, so blanks stay."""
    records = [record for record in delivery.records if record.trace not in traces]
    resources = {record.resource for record in records}
    spoken = {at for record in records for at in (*record.inputs, *record.outputs)}
    keys = {delivery.messages[at][0] for at in spoken}
    return replace(
        delivery,
        records=records,
        resources=[each if at in resources else b"" for at, each in enumerate(delivery.resources)],
        messages=[each if at in spoken else (b"", "", "", False, None) for at, each in enumerate(delivery.messages)],
        bodies=[body for body in delivery.bodies if body.key in keys],
        findings=[finding for finding in delivery.findings if finding.trace not in traces],
    )


def unread(db: Database, follower: Follower, pruned_before: int) -> Unread | None:
    """A follower's first call makes it known."""
    position = _positions(db).get(follower.id)
    after = position.last if position else 0
    if position != _position(db, follower, after):
        _save(db, follower, after)
    due = "SELECT MAX(id) FROM erasures WHERE id > ? AND (blocked = 1 OR time_ns <= ?)"
    if not (last := db.value(due, (after, pruned_before))):
        return None
    rows = db.execute(_UNREAD, (after, last))
    erased, pruned = (frozenset(trace for trace, blocked in rows if blocked == each) for each in (1, 0))
    return Unread(Erasure(erased, pruned), last)


def acknowledge(db: Database, follower: Follower, last: int) -> None:
    _save(db, follower, last)
    forget_pruned(db, time.time_ns())


def forget_pruned(db: Database, before: int) -> None:
    """Delete the rows of runs pruned before this time that no follower needs, and followers that are long gone."""
    now, last = time.time_ns(), last_number(db)
    needed_after = last
    for id, position in _positions(db).items():
        oldest = db.value("SELECT time_ns FROM erasures WHERE id > ? ORDER BY id LIMIT 1", [position.last])
        if oldest and oldest < now - _GIVEN_UP_AFTER:
            db.execute("DELETE FROM meta WHERE key = ?", [_FOLLOWER + id])
        else:
            needed_after = min(needed_after, position.last)
    for up_to, time_ns in (needed_after, before), (last - _KEPT_PAST_A_DAY, now - _DAY):
        db.execute("DELETE FROM erasures WHERE blocked = 0 AND id <= ? AND time_ns <= ?", (up_to, time_ns))


def last_number(db: Database) -> int:
    return int(db.value("SELECT value FROM meta WHERE key = ?", [_COUNTER]) or 0)


def behind(db: Database, last: int) -> list[Follower]:
    """This store's followers that have not acknowledged the deletions up to this number."""
    return [
        Follower(id, position.host, position.folder)
        for id, position in _positions(db).items()
        if position.store == _file(db)
        if db.execute("SELECT 1 FROM erasures WHERE id > ? AND id <= ? LIMIT 1", (position.last, last))
    ]


def _positions(db: Database) -> dict[str, Position]:
    rows = db.execute(f"SELECT key, value FROM meta WHERE key LIKE '{_FOLLOWER}%'")
    return {key.removeprefix(_FOLLOWER): msgspec.json.decode(value, type=Position) for key, value in rows}


def _position(db: Database, follower: Follower, last: int) -> Position:
    return Position(follower.host, follower.folder, _file(db), last)


def _save(db: Database, follower: Follower, last: int) -> None:
    position = msgspec.json.encode(_position(db, follower, last)).decode()
    statement = "INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value"
    db.execute(statement, (_FOLLOWER + follower.id, position))


def _file(db: Database) -> str:
    return str(db.location.resolve()) if isinstance(db.location, Path) else ""
