"""Keeps what each webhook has posted, so that processes that share a store post it once. It holds no content."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from capybara_collector.store.database import Database

MAX_RECORDS = 100_000  # past it, the oldest are deleted

_LEASE = ""  # the key of the row that says which process may post, and until when
_PUT = """
    INSERT INTO alerts VALUES (?, ?, ?, ?)
    ON CONFLICT (channel, key) DO UPDATE SET time_ns = excluded.time_ns, state = excluded.state
"""


class Record(NamedTuple):
    """The latest state of one alert. Of two records, the greater is the newer."""

    time_ns: int
    state: str = ""


def read(db: Database, channel: str, keys: Sequence[str]) -> dict[str, Record]:
    query = "SELECT key, time_ns, state FROM alerts WHERE (channel, key) IN {rows}"
    return {key: Record(*record) for key, *record in db.select(query, [(channel, key) for key in keys])}


def write(db: Database, channel: str, records: Mapping[str, Record]) -> None:
    with db.transaction():
        for key, record in records.items():
            db.execute(_PUT, (channel, key, *record))
        oldest_kept = f"SELECT time_ns FROM alerts ORDER BY time_ns DESC LIMIT 1 OFFSET {MAX_RECORDS}"
        db.execute(f"DELETE FROM alerts WHERE time_ns < ({oldest_kept})")


def lease(db: Database, channel: str, holder: str, seconds: float) -> bool:
    """Take or renew the sole right to post, unless another process has it. With 0 seconds, give it up."""
    now = time.time_ns()
    statement = f"{_PUT} WHERE alerts.state = excluded.state OR alerts.time_ns < ? RETURNING 1"
    with db.transaction():
        return bool(db.execute(statement, (channel, _LEASE, now + int(seconds * 1e9), holder, now)))
