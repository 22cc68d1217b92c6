"""Opens other programs' SQLite files read-only."""

import sqlite3
from contextlib import closing
from pathlib import Path

MAGIC = b"SQLite format 3\0"


def connect(path: Path) -> sqlite3.Connection:
    # With no log beside it nothing is writing, and `immutable` keeps SQLite from creating one.
    path = path.resolve()
    mode = "mode=ro" if path.with_name(path.name + "-wal").exists() else "immutable=1"
    db = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)
    db.row_factory, db.text_factory = sqlite3.Row, lambda data: data.decode(errors="replace")
    return db


def has_column(path: Path, table: str, column: str) -> bool:
    with closing(connect(path)) as db:
        return bool(db.execute("SELECT 1 FROM pragma_table_info(?) WHERE name = ?", [table, column]).fetchone())
