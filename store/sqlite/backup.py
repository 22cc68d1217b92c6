"""Copies a store with SQLite's backup API."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from capybara_collector.store.database import DAMAGED, StoreError
from capybara_collector.store.sqlite.connection import connect, pragma

_PAGES_AT_ONCE = 1024


def copy(source: sqlite3.Connection, target: Path, progress: Callable[[int, int], None]) -> None:
    """Copy the store into an empty file, and check the copy. If this fails, discard the file."""
    with closing(connect(target, "mode=rw")) as db:
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        source.execute("BEGIN")  # or every write by a pipeline would start the copy again
        try:
            pragma(source, "schema_version")  # the first read fixes the moment
            page = pragma(source, "page_size")
            source.backup(
                db, pages=_PAGES_AT_ONCE, progress=lambda _, left, pages: progress((pages - left) * page, pages * page)
            )
        finally:
            source.rollback()
    with closing(connect(target, "mode=rw")) as db:
        db.execute("PRAGMA journal_mode = DELETE")  # so that it stays one file while it is read
        if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise StoreError(DAMAGED)
