"""Puts runs, or rows that belong to runs, into groups by the values of some keys."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.arrays import Array, Coded
from capybara_collector.store.aggregate.runs import RunTable, Values


class Grouping(NamedTuple):
    """Which rows are in which group. A row whose run has several values of a key is in several groups."""

    rows: Array | slice  # an index into the rows that were grouped
    groups: Array  # the group of each of those
    size: int  # the number of groups
    keys: dict[str, Coded]  # each group's values

    def sums(self, column: Array | None = None) -> Array:
        """The sum of a column in each group, or the number of its rows."""
        return arrays.sums(self.groups, self.size, column, self.rows)

    def values(self) -> list[tuple[str, ...]]:
        columns = [[each.labels[code] for code in each.codes.tolist()] for each in self.keys.values()]
        return list(zip(*columns, strict=True)) if columns else [()] * self.size

    def ranks(self, key: str) -> Array:
        """Where each group comes, in the order of this key's values."""
        codes, labels = self.keys[key]
        return np.argsort(sorted(range(len(labels)), key=labels.__getitem__))[codes]

    def only(self, groups: Array) -> "Grouping":
        """Just these groups, in this order."""
        renumbered = np.full(self.size, -1, arrays.narrowest(len(groups)))
        renumbered[groups] = np.arange(len(groups))
        rows, members = self.rows, renumbered[self.groups]
        if len(groups) < self.size:
            kept = np.flatnonzero(members >= 0)
            rows, members = _narrowed(rows, kept), members[kept]
        return Grouping(rows, members, len(groups), {key: each.take(groups) for key, each in self.keys.items()})

    def among(self, chosen: Array) -> "Grouping":
        """The same groups, with only the chosen rows."""
        kept = np.flatnonzero(chosen[self.rows])
        return self._replace(rows=_narrowed(self.rows, kept), groups=self.groups[kept])

    def top(self, scores: Sequence[Array], limit: int | None) -> Array:
        """The groups with the highest scores, where later ones break ties, and then the groups' values do."""
        if limit is not None and 0 < limit < self.size:
            candidates = np.flatnonzero(scores[0] >= np.partition(scores[0], -limit)[-limit])
        else:
            candidates = np.arange(self.size)
        few = Grouping(
            slice(0), self.groups[:0], len(candidates), {k: c.take(candidates) for k, c in self.keys.items()}
        )
        values = few.values()
        by_value = np.argsort(sorted(range(few.size), key=values.__getitem__))
        return candidates[np.lexsort([by_value, *(-each[candidates] for each in reversed(scores))])][:limit]


def group(
    table: RunTable, runs: Array, chosen: Array, by: Sequence[str], own: Mapping[str, Coded], hide_muted: bool = True
) -> Grouping:
    """Group the `chosen` rows. `runs` has each row's run, and `own` the keys that a row has its own value of."""
    rows: Array | slice = arrays.ALL if chosen.all() else np.flatnonzero(chosen).astype(np.int32)
    groups, size = np.zeros(np.count_nonzero(chosen), np.int8), 1
    keys: dict[str, Coded] = {}
    for key in by:
        (codes, labels), owners = Values(own[key]) if key in own else table.values(key, hide_muted)
        if owners is None:
            codes = codes[rows if key in own else runs[rows]]
        else:
            members, items = arrays.join(runs[rows], owners, len(table))
            rows, groups, codes = _narrowed(rows, members), groups[members], codes[items]
        width = max(len(labels), 1)
        distinct, groups = arrays.factorise(arrays.paired(groups, codes, width), size * width)
        keys = {name: each.take(distinct // width) for name, each in keys.items()}
        distinct %= width
        keys[key], size = Coded(distinct.astype(arrays.narrowest(width)), labels), len(distinct)
    return Grouping(rows, groups, size, keys)


def _narrowed(rows: Array | slice, positions: Array) -> Array:
    return positions if isinstance(rows, slice) else rows[positions]
