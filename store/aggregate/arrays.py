"""Joins, groups and percentiles on NumPy arrays."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

ALL = slice(None)
_CACHED_ROWS = 2**15  # few enough to stay in the processor's cache, once NumPy has widened them


class Coded(NamedTuple):
    """A column of text, as positions in a list of its distinct values."""

    codes: Array
    labels: Sequence[Any]

    @classmethod
    def of(cls, codes: Array, labels: Iterable[str]) -> "Coded":
        """Build a column from labels that may repeat."""
        distinct: dict[str, int] = {}
        merged = np.array([distinct.setdefault(label, len(distinct)) for label in labels], int)
        return cls(merged.astype(narrowest(len(distinct)))[codes], list(distinct))

    def take(self, rows: Array) -> "Coded":
        return Coded(self.codes[rows], self.labels)

    def among(self, wanted: Iterable[bool]) -> Array:
        """Whether each row is wanted, given whether each label is."""
        return np.fromiter(wanted, bool, len(self.labels))[self.codes]


def factorise(values: Array, bound: int) -> tuple[Array, Array]:
    """The distinct values in order, and each value's position among them. All are from 0 to below `bound`."""
    if bound > 4 * len(values) + 2**16:
        return np.unique(values, return_inverse=True)
    present = np.zeros(bound, bool)
    present[values] = True
    distinct = np.flatnonzero(present)
    positions = np.zeros(bound, narrowest(len(distinct)))
    positions[distinct] = np.arange(len(distinct), dtype=positions.dtype)
    return distinct, positions[values]


def narrowest(bound: int) -> np.dtype[Any]:
    """The smallest type that holds -1 and every number up to `bound`."""
    return np.min_scalar_type(-bound - 1)


def paired(first: Array, second: Array, size: int) -> Array:
    """One number for each pair, which `divmod` by `size` takes apart. `second` is below `size`."""
    both: Array = first.astype(narrowest((int(first.max(initial=0)) + 1) * size))
    both *= size
    both += second
    return both


def starts(*columns: Array) -> Array:
    """Whether each row differs from the one before it in any of the columns."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def join(left: Array, right: Array, bound: int) -> tuple[Array, Array]:
    """The positions in `left` and in `right` of every pair of equal values. `right` is sorted."""
    counts = np.bincount(right, minlength=bound).astype(np.int32)
    matches = counts[left]
    rows = np.repeat(np.arange(len(left), dtype=np.int32), matches)
    shifts = (np.cumsum(counts, dtype=np.int32) - counts)[left] - (np.cumsum(matches, dtype=np.int32) - matches)
    others = np.repeat(shifts, matches)
    others += np.arange(len(rows), dtype=np.int32)
    return rows, others


def sums(groups: Array, size: int, values: Array | None = None, rows: Array | slice = ALL) -> Array:
    """The sum of `values[rows]` in each group, or its number of rows."""
    if values is None and size == 1:
        return np.array([len(groups)])
    total = np.zeros(size, int if values is None else float)
    if values is not None and not values.any():
        return total
    for part in (slice(start, start + _CACHED_ROWS) for start in range(0, len(groups), _CACHED_ROWS)):
        weights = None if values is None else values[part] if isinstance(rows, slice) else values.take(rows[part])
        if weights is not None and groups[part].min() == (last := groups[part].max()):
            total[last] += weights.sum(dtype=float)  # Adding them one by one to the same sum is ten times slower.
        elif size > _CACHED_ROWS // 4:  # `bincount` would make an array of that size for each part.
            np.add.at(total, groups[part].astype(int), 1 if weights is None else weights.astype(float))
        else:
            total += np.bincount(groups[part], weights, size)
    return total


def greatest(groups: Array, size: int, values: Array) -> Array:
    """The greatest of the whole numbers in each group."""
    found = np.full(size, 1 - 2**63)
    np.maximum.at(found, groups, values.astype(np.int64, copy=False))
    return found


def count_distinct(groups: Array, size: int, values: Array) -> Array:
    """The number of distinct values in each group."""
    if (values[1:] > values[:-1]).all():
        return sums(groups, size)
    both = paired(values, groups, max(size, 1))
    both.sort()
    return sums(both[starts(both)] % max(size, 1), size)


def percentiles(groups: Array, size: int, values: Array, shares: Sequence[float]) -> list[Array]:
    """Each group's percentiles of whole numbers, interpolated. Negative values are unknown; a group of none has NaN."""
    greatest = int(values.max(initial=0))
    bits = min(greatest.bit_length(), 62 - size.bit_length())
    keys: Array = groups.astype(np.promote_types(narrowest(size << bits), np.int32))  # which sort quickest
    keys <<= bits
    keys |= values if greatest >> bits == 0 else np.minimum(values, 2**bits - 1)
    keys.sort()  # The unknown ones are negative, so they come before every group.
    edges = np.searchsorted(keys, np.arange(size + 1, dtype=keys.dtype) << bits)
    counts, found = np.diff(edges), []
    for share in shares:
        at = (edges[:-1] + share * (counts - 1))[counts > 0]
        low, high = (keys[rounded(at).astype(np.int64)] & (2**bits - 1) for rounded in (np.floor, np.ceil))
        found.append(np.full(size, np.nan))
        found[-1][counts > 0] = low + (high - low) * (at % 1)
    return found
