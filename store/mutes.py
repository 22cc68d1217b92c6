"""Known problems that lists, gates and webhooks keep quiet about. Their findings are still stored."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from ..pipeline.errors import CapybaraError
from .database import open_to_write

_PATIENCE_MS = 20_000  # a busy pipeline leaves the write lock only for moments


class Mute(NamedTuple):
    fingerprint: str
    reason: str
    since_ns: int
    until_ns: int | None  # None is for good


def is_muted(now: int) -> str:
    """An SQL condition on a finding called `f`."""
    return f"f.fingerprint IN (SELECT fingerprint FROM mutes WHERE {_holds(now)})"


def in_force(db: sqlite3.Connection, now: int) -> dict[str, Mute]:
    rows = db.execute(f"SELECT {', '.join(Mute._fields)} FROM mutes WHERE {_holds(now)} ORDER BY since_ns DESC")
    return {row[0]: Mute(*row) for row in rows}


def save(path: Path, mute: Mute) -> None:
    """It replaces any earlier mute of the same problem."""
    _write(path, "INSERT OR REPLACE INTO mutes VALUES (?, ?, ?, ?)", mute)


def remove(path: Path, fingerprint: str) -> None:
    _write(path, "DELETE FROM mutes WHERE fingerprint = ?", (fingerprint,))


def _holds(now: int) -> str:
    return f"until_ns IS NULL OR until_ns > {now:d}"


def _write(path: Path, statement: str, values: tuple[Any, ...]) -> None:
    try:
        with closing(open_to_write(path)) as db:
            db.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}")
            db.execute(statement, values)
    except sqlite3.Error as error:
        raise CapybaraError(f"cannot write to the store {path}: {error}") from error
    except UnicodeEncodeError:
        raise CapybaraError("the reason is not valid UTF-8") from None
