"""Tells the runs that a store held at some moment from those added since."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from . import bulk
from .database import open_to_read


def last_run_key(path: Path) -> int:
    """Runs added after this call have greater keys."""
    with closing(open_to_read(path)) as db:
        return int(db.execute("SELECT COALESCE(MAX(id), 0) FROM runs").fetchone()[0])


def keys_up_to(path: Path, last: int, traces: Iterable[str]) -> list[int]:
    with closing(open_to_read(path)) as db:
        rows = bulk.select(db, "SELECT id FROM runs WHERE trace IN {rows}", list(traces))
        return [key for (key,) in rows if key <= last]
