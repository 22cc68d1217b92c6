"""Joins, groups and percentiles on NumPy arrays."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Coded(NamedTuple):
    """A column of text, as positions in a list of its distinct values."""

    codes: Array
    labels: Sequence[Any]

    @classmethod
    def of(cls, codes: Array, labels: Iterable[str]) -> "Coded":
        """Build a column from labels that may repeat."""
        distinct: dict[str, int] = {}
        merged = np.array([distinct.setdefault(label, len(distinct)) for label in labels], np.int32)
        return cls(merged[codes], list(distinct))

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
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[values]


def paired(first: Array, second: Array, size: int) -> Array:
    """One number for each pair, which `divmod` by `size` takes apart. `second` is below `size`."""
    both: Array = first.astype(np.int32 if (int(first.max(initial=0)) + 1) * size < 2**31 else np.int64)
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


def sums(groups: Array, size: int, values: Array | None = None) -> Array:
    """The sum of the values in each group, or its number of rows."""
    return np.bincount(groups, values, size)


def count_distinct(groups: Array, size: int, values: Array) -> Array:
    """The number of distinct values in each group."""
    both = paired(values, groups, max(size, 1))
    both.sort()
    return sums(both[starts(both)] % max(size, 1), size)


def percentiles(groups: Array, size: int, values: Array, shares: Sequence[float]) -> list[Array]:
    """Each group's percentiles of whole numbers, interpolated. Negative values are unknown; a group of none has NaN."""
    bits = 62 - size.bit_length()
    keys = groups.astype(np.int64)
    keys <<= bits
    keys |= values if values.dtype.itemsize < 8 and bits >= 32 else np.minimum(values, 2**bits - 1)
    keys.sort()  # The unknown ones are negative, so they come before every group.
    edges = np.searchsorted(keys, np.arange(size + 1) << bits)
    counts, found = np.diff(edges), []
    for share in shares:
        at = (edges[:-1] + share * (counts - 1))[counts > 0]
        low, high = (keys[rounded(at).astype(np.int64)] & (2**bits - 1) for rounded in (np.floor, np.ceil))
        found.append(np.full(size, np.nan))
        found[-1][counts > 0] = low + (high - low) * (at % 1)
    return found
