"""Runs SQLite statements with many rows each, which is quicker than `executemany` and can return rows."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from operator import iadd
from typing import Any, TypeVar

from capybara_collector.store.database import Row

T = TypeVar("T")

# Few sizes, so that every statement is compiled once.
_SIZES = (256, 64, 16, 4, 1)

# This changes no value. Without an adapter, sqlite3 searches for one in vain at every blob, which takes twice as long.
sqlite3.register_adapter(bytes, bytes.__bytes__)


def execute(db: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> list[Any]:
    """Run `statement` with `rows` in the place of `{rows}`, and return what it yields."""
    results: list[Any] = []
    for chunk in _chunks(rows):
        results += db.execute(_with_placeholders(statement, len(chunk), len(chunk[0])), reduce(iadd, chunk, []))
    return results


def select(db: sqlite3.Connection, statement: str, keys: Sequence[Any]) -> list[Any]:
    """Run `statement` with a bracketed list of `keys` in the place of `{rows}`."""
    if keys and type(keys[0]) is tuple:
        return execute(db, statement.replace("{rows}", "(SELECT * FROM (VALUES {rows}))"), keys)
    return [row for chunk in _chunks(keys) for row in db.execute(_with_placeholders(statement, 1, len(chunk)), chunk)]


def _chunks(items: Sequence[T]) -> Iterator[Sequence[T]]:
    start = 0
    for size in _SIZES:
        while len(items) - start >= size:
            yield items[start : start + size]
            start += size


@cache
def _with_placeholders(statement: str, count: int, width: int) -> str:
    return statement.format(rows=",".join([f"({','.join('?' * width)})"] * count))
