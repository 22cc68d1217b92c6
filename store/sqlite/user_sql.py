"""Runs an untrusted query on SQLite, whose authorizer is asked about each thing that a statement would do."""

import sqlite3
import time
from itertools import islice

from capybara_collector.store.database import ONLY_SELECT, QueryLimits, Row, StoreError
from capybara_collector.store.sqlite.connection import translated

_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_LOADS_CODE = ("load_extension", "fts3_tokenizer")
_HEAP_BYTES = 512 * 2**20
_VALUE_BYTES = 2**20
_PATTERN_BYTES = 1000
_STEPS_BETWEEN_CHECKS = 1000


def query_untrusted(db: sqlite3.Connection, query: str, limits: QueryLimits) -> tuple[list[str], list[Row]]:
    """Implements `Database.query_untrusted`. The limit on SQLite's memory stays in force for the whole process."""
    deadline = time.monotonic() + limits.seconds
    refused: list[int] = []

    def authorize(action: int, _: str | None, function: str | None, *place: str | None) -> int:
        if action in _READING or (action == sqlite3.SQLITE_FUNCTION and function not in _LOADS_CODE):
            return sqlite3.SQLITE_OK
        refused.append(action)
        return sqlite3.SQLITE_DENY

    with translated():
        db.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
        db.execute("SELECT 1 FROM json_each('[]'), json_tree('[]')").fetchall()  # Their first use looks like a write.
        db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _VALUE_BYTES)
        db.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, _PATTERN_BYTES)
        db.set_authorizer(authorize)
        db.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        db.text_factory = lambda raw: raw.decode(errors="replace")[: limits.characters]
        try:
            cursor = db.execute(query)
            if not cursor.description:
                raise StoreError(ONLY_SELECT)
            names = limits.checked_columns([column[0] for column in cursor.description])
            return names, [[_plain(value, limits) for value in row] for row in islice(cursor, limits.rows)]
        except MemoryError:
            raise StoreError(f"it needs over {_HEAP_BYTES >> 20} MiB of memory") from None
        except sqlite3.Error:
            if refused:
                raise StoreError(ONLY_SELECT) from None
            raise


def _plain(value: object, limits: QueryLimits) -> object:
    return value[: limits.characters].hex()[: limits.characters] if isinstance(value, bytes) else value
