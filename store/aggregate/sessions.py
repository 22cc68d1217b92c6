"""Lists sessions, with the totals of their runs."""

from typing import NamedTuple

import numpy as np

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.grouping import group
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries.run_filter import RunFilter


class SessionRow(NamedTuple):
    """The matching runs of one session."""

    id: str
    first_run: int  # `RunRow.key`
    last_start_ns: int
    runs: int
    failed_runs: int
    flagged_runs: int  # those with a finding
    priced_usd: float
    unpriced_calls: int
    cost_usd: float | None


def sessions(table: RunTable, wanted: RunFilter, limit: int, offset: int = 0) -> tuple[list[SessionRow], int]:
    """A page of the sessions that have a matching run, the last active first, and how many there are."""
    chosen = table.select(wanted) & (table.text("session").codes > 0)
    every = group(table, np.arange(len(table), dtype=np.int32), chosen, ["session"], {})
    starts = table.numbers("start_ns").astype(np.int64, copy=False)
    lasts = arrays.greatest(every.groups, every.size, starts[every.rows])
    shown = every.only(page := every.top([lasts], offset + limit)[offset:])
    in_order = np.lexsort([starts[shown.rows], shown.groups])
    firsts = table.keys[shown.rows][in_order][arrays.starts(shown.groups[in_order])]
    flagged = np.zeros(len(table), bool)
    flagged[table.finding_types(wanted.hide_muted)[0]] = True
    summed = None, table.failed(), flagged, *map(table.numbers, ("priced_usd", "unpriced_calls", "has_cost"))
    columns = (each.tolist() for each in (firsts, lasts[page], *map(shown.sums, summed)))
    found = []
    for (id,), first, last, runs, failed, bad, usd, unpriced, priced in zip(shown.values(), *columns, strict=True):
        cost = usd if priced and not unpriced else None
        found.append(SessionRow(id, first, last, runs, int(failed), int(bad), usd, int(unpriced), cost))
    return found, every.size
