"""Counters in `meta`, by which the processes that write one store know how far its indexes have come."""

import sqlite3

from msgspec import Struct
from msgspec.json import decode, encode


class IndexProgress(Struct):
    """Body ids only rise, and are never used again."""

    last_body: int = 0
    filed: int = 0  # the keys of bodies up to this one are in `body_keys`
    indexed: int = 0  # and their words in the full-text index
    deletions: int = 0  # rises whenever bodies are deleted


def read_marks(db: sqlite3.Connection) -> IndexProgress:
    row = db.execute("SELECT value FROM meta WHERE key = 'marks'").fetchone()
    return decode(row[0], type=IndexProgress) if row else IndexProgress()


def write_marks(db: sqlite3.Connection, marks: IndexProgress) -> None:
    db.execute("REPLACE INTO meta VALUES ('marks', ?)", [encode(marks).decode()])
