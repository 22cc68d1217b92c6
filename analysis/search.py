"""Looks for many patterns in one linear pass."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any, TypeVar

import hyperscan

T = TypeVar("T")

# Compiling takes tens of milliseconds for each search and does not hold the GIL, so start-up goes on beside it.
_COMPILER = ThreadPoolExecutor(1, "patterns")
_MAKERS: list[Callable[[], object]] = []


class Search:
    """For one thread at a time. Of a pattern whose index is in `once`, only the first match is reported."""

    def __init__(self, patterns: tuple[str | bytes, ...], once: tuple[int, ...] = (), literal: bool = False) -> None:
        self._compiling = _begin(patterns, once, literal)

    def __call__(self, data: bytes) -> list[tuple[int, int]]:
        """Each match's pattern, by its index, and its end."""
        database, scratch = self._compiled
        found: list[tuple[int, int]] = []
        database.scan(data, _collect, 0, found, scratch)
        return found

    def finds(self, data: bytes) -> bool:
        """Reads no further than the first match."""
        database, scratch = self._compiled
        try:
            database.scan(data, _stop, 0, None, scratch)
        except hyperscan.ScanTerminated:
            return True
        return False

    @cached_property
    def _compiled(self) -> tuple[hyperscan.Database, hyperscan.Scratch]:
        database = self._compiling.result()
        return database, hyperscan.Scratch(database)


def prepared(make: Callable[[], T]) -> Callable[[], T]:
    """Marks a function that makes a search. It runs once: when it is first called, or at `prepare`."""
    _MAKERS.append(made := cache(make))
    return made


def prepare() -> None:
    """Begin to compile the searches of every module imported so far."""
    for make in _MAKERS:
        make()


def _collect(index: int, _start: int, end: int, _flags: int, found: Any) -> None:
    found.append((index, end))


def _stop(*_: object) -> bool:
    return True


@cache
def _begin(patterns: tuple[str | bytes, ...], once: tuple[int, ...], literal: bool) -> Future[hyperscan.Database]:
    return _COMPILER.submit(_compile, patterns, once, literal)


def _compile(patterns: tuple[str | bytes, ...], once: tuple[int, ...], literal: bool) -> hyperscan.Database:
    indexes = list(range(len(patterns)))
    database = hyperscan.Database()
    database.compile(
        [each.encode() if isinstance(each, str) else each for each in patterns],
        ids=indexes,
        flags=[hyperscan.HS_FLAG_SINGLEMATCH * (index in once) for index in indexes],
        literal=literal,
    )
    return database
