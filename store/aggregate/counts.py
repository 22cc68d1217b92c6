"""Counts runs by some keys, where the other figures of `stats` are not needed."""

from collections.abc import Collection, Sequence

import numpy as np

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.grouping import Grouping, group
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries.run_filter import RunFilter

Counts = dict[tuple[str, ...], int]


def run_counts(table: RunTable, wanted: RunFilter, by: Sequence[str] = (), limit: int | None = None) -> Counts:
    """The number of matching runs with each combination of values, the commonest first."""
    every = group(table, np.arange(len(table), dtype=np.int32), table.select(wanted), by, {}, wanted.hide_muted)
    return _counts(every.only(every.top([every.sums()], limit)))


def problem_counts(table: RunTable, wanted: RunFilter, fingerprints: Collection[str], key: str) -> Counts:
    """The number of matching runs that have each of these problems, by fingerprint and the value of one key."""
    runs, problems = table.runs_of("findings"), table.sources["findings"].text("fingerprint")
    chosen = table.select(wanted)[runs] & arrays.starts(runs, problems.codes)
    chosen &= problems.among(each in fingerprints for each in problems.labels)
    return _counts(group(table, runs, chosen, ["problem", key], {"problem": problems}))


def _counts(grouping: Grouping) -> Counts:
    return dict(zip(grouping.values(), grouping.sums().tolist(), strict=True))
