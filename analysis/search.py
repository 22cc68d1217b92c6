"""Looks for many patterns in one linear pass."""

from functools import cache
from typing import Any

import hyperscan


class Search:
    """For one thread at a time. Of a pattern whose index is in `once`, only the first match is reported."""

    def __init__(self, patterns: tuple[str | bytes, ...], once: tuple[int, ...] = (), literal: bool = False) -> None:
        self._database = _compile(patterns, once, literal)
        self._scratch = hyperscan.Scratch(self._database)

    def __call__(self, data: bytes) -> list[tuple[int, int]]:
        """Each match's pattern, by its index, and its end."""
        found: list[tuple[int, int]] = []
        self._database.scan(data, _collect, 0, found, self._scratch)
        return found


def _collect(index: int, _start: int, end: int, _flags: int, found: Any) -> None:
    found.append((index, end))


@cache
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
