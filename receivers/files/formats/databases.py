"""Opens other programs' SQLite files read-only."""

import sqlite3
from pathlib import Path

from capybara_collector.receivers.files.records import Stream

_MAGIC = b"SQLite format 3\0"


def is_database(stream: Stream) -> bool:
    return stream.peek(len(_MAGIC)).startswith(_MAGIC)


def connect(path: Path) -> sqlite3.Connection:
    # With no log beside it nothing is writing, and `immutable` keeps SQLite from creating one.
    path = path.resolve()
    mode = "mode=ro" if path.with_name(path.name + "-wal").exists() else "immutable=1"
    db = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
    db.row_factory, db.text_factory = sqlite3.Row, lambda data: data.decode(errors="replace")
    db.execute("BEGIN")
    return db


def has_column(db: sqlite3.Connection, table: str, column: str) -> bool:
    return bool(db.execute("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", [table, column]).fetchone())
