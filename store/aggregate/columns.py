"""Reads rollups into arrays."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from capybara_collector.store.aggregate.arrays import Array, Coded, narrowest
from capybara_collector.store.reader import Reader
from capybara_collector.store.schema import rollups
from capybara_collector.store.schema.rollups import BLOCK, PackedColumn

T = TypeVar("T")


class Columns:
    """All the rows of one of `rollups.SOURCES`, in the order of their runs.

    Each call reads its column again, unless the reader has `kept_columns`. So do not change what is returned.
    """

    def __init__(self, store: Reader, source: str) -> None:
        self._store, self._source = store, source

    def numbers(self, name: str) -> Array:
        return self._kept(("numbers", name), lambda: self._numbers(name))

    def text(self, name: str) -> Coded:
        return self._kept(("text", name), lambda: self._text(name))

    def _kept(self, key: tuple[str, ...], read: Callable[[], T]) -> T:
        if (kept := self._store.kept_columns) is None:
            return read()
        if (key := (self._source, *key)) not in kept:
            kept[key] = read()
        found: T = kept[key]
        return found

    def _numbers(self, name: str) -> Array:
        return np.concatenate([np.empty(0, np.int8), *map(_array, self._blocks(name))])

    def _text(self, name: str) -> Coded:
        blocks, labels = self._blocks(name), {"": 0}
        merged = [[labels.setdefault(label, len(labels)) for label in block.labels] for block in blocks]
        dtype = narrowest(len(labels))
        parts = [np.array(codes, dtype).take(_array(block)) for codes, block in zip(merged, blocks, strict=True)]
        return Coded(np.concatenate([np.empty(0, dtype), *parts]), list(labels))

    def _blocks(self, name: str) -> list[PackedColumn]:
        query = "SELECT block, data FROM rollups WHERE source = ? AND name = ?"
        rows = self._store.db.blobs(query, (self._source, name)) if self._stored else []
        packed = {block: data for block, data in rows if block in self._stored}
        packed |= {block: columns[name] for block, columns in self._computed.items()}
        return [rollups.unpack(packed[block]) for block in sorted(packed)]

    @cached_property
    def _stored(self) -> set[int]:
        store = self._store
        stale = store.stale_keys if self._source in rollups.OF_SUMMARIES else ()
        known = rollups.up_to_date(store.db, self._source) if store.db.has_all_tables else set()
        return known - {key // BLOCK for key in stale}

    @cached_property
    def _computed(self) -> dict[int, dict[str, bytes]]:
        db, exact = self._store.db, self._store.exact
        blocks = rollups.other_blocks(db, self._stored)
        return self._kept(("computed",), lambda: {at: rollups.compute(db, self._source, at, exact) for at in blocks})


def _array(block: PackedColumn) -> Array:
    return np.frombuffer(block.data, block.typecode)
