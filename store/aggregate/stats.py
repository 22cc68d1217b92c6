"""Measures groups of runs: how many there are, and their failures, findings, scores, cost, tokens and latency."""

from collections.abc import Iterator, Sequence
from datetime import tzinfo
from math import isnan
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.arrays import Array, Coded
from capybara_collector.store.aggregate.grouping import Grouping, group
from capybara_collector.store.aggregate.runs import RunTable, distinct_pairs
from capybara_collector.store.queries.keys import checked_keys
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.queries.run_filter import RunFilter
from capybara_collector.store.reader import Reader

Order = Literal["runs", "failures", "cost", "tokens"]

_SPENT = ("tokens_in", "tokens_out", "priced_usd", "unpriced_calls")
_SHARES = (0.5, 0.95)


class Group(Struct, gc=False):
    """The figures of one group of runs. By model, tokens and cost are those of that model's calls."""

    keys: dict[str, str]  # empty for runs that have no value
    runs: int
    failed_runs: int
    tokens_in: int
    tokens_out: int
    priced_usd: float
    unpriced_calls: int
    cost_usd: float | None  # None unless there are calls, and all have a price
    duration_p50_ms: float | None  # by tool, of its calls
    duration_p95_ms: float | None
    findings: dict[str, int] = {}  # the number of runs that have each type
    scores: dict[str, float] = {}  # the mean over the runs that have each
    scored_runs: dict[str, int] = {}
    calls: int | None = None  # by tool only
    failed_calls: int | None = None

    @property
    def cost_per_run_usd(self) -> float | None:
        return None if self.cost_usd is None else self.cost_usd / self.runs

    @property
    def error_rate(self) -> float | None:
        return (self.failed_calls or 0) / self.calls if self.calls else None


class Stats(NamedTuple):
    """The groups that were asked for, and how many more there are."""

    by: list[str]  # the keys, in their standard spelling
    groups: list[Group]
    more: int


def stats(
    store: Reader,
    wanted: RunFilter,
    by: Sequence[str] = (),
    limit: int | None = None,
    order: Order | None = None,
    zone: tzinfo | None = None,
) -> Stats:
    """Measure the matching runs, in one group or by some keys. Raises CapybaraError for a key that no run has.

    The largest groups come first. By a period, they are in order of time, and `limit` keeps the newest.
    """
    table, keys = RunTable(store, zone), checked_keys(store, by)
    if not (chosen := table.select(wanted)).any():
        return Stats(keys, [], 0)
    runs, own, calls = np.arange(len(table), dtype=np.int32), {}, None
    if "tool" in keys:
        runs, own["tool"] = table.tool_calls()
        calls = group(table, runs, chosen[runs], keys, own, wanted.hide_muted)
        runs, own["tool"] = distinct_pairs(runs, own["tool"])
    every = group(table, runs, chosen[runs], keys, own, wanted.hide_muted)
    shown = every.only(_ranked(table, runs, every, order, limit))
    size, every = every.size, shown
    groups = _measure(table, runs, shown, _spending(table, chosen, runs, shown, wanted))
    _add_findings_and_scores(table, runs[shown.rows], shown, groups, wanted.hide_muted)
    if calls is not None:
        values = shown.values()
        del runs, own, shown, every  # There may be several calls for each of their rows.
        _add_calls(table, calls, dict(zip(values, groups, strict=True)))
    return Stats(keys, groups, size - len(groups))


def _ranked(table: RunTable, runs: Array, every: Grouping, order: Order | None, limit: int | None) -> Array:
    sizes = every.sums()
    if order is None and (period := next((key for key in every.keys if key in PERIODS), None)):
        times = every.ranks(period)
        newest = every.top([times, sizes], limit)
        return newest[np.argsort(times[newest], kind="stable")]
    if order == "failures":
        return every.top([every.sums(table.failed()[runs]), sizes], limit)
    columns = {"cost": ("priced_usd",), "tokens": ("tokens_in", "tokens_out")}.get(order or "", ())
    totals = [every.sums(table.numbers(name)[runs]) for name in columns]
    return every.top([np.sum(totals, axis=0), sizes] if totals else [sizes], limit)


def _spending(table: RunTable, chosen: Array, runs: Array, shown: Grouping, wanted: RunFilter) -> list[Sequence[float]]:
    """Each group's sums of `_SPENT`, and a number that is 0 if it has no priced call."""
    if "model" not in shown.keys:
        of_runs = shown._replace(rows=runs[shown.rows])
        return [*zip(*(of_runs.sums(table.numbers(name)).tolist() for name in (*_SPENT, "has_cost")), strict=True)]
    source, spenders = table.sources["spending"], table.runs_of("spending")
    calls = group(table, spenders, chosen[spenders], [*shown.keys], {"model": source.text("model")}, wanted.hide_muted)
    totals = np.transpose([calls.sums(source.numbers(name)) for name in (*_SPENT, "calls")]).tolist()
    by_values = dict(zip(calls.values(), totals, strict=True))
    return [by_values.get(values, [0.0] * (len(_SPENT) + 1)) for values in shown.values()]


def _measure(table: RunTable, runs: Array, shown: Grouping, spending: list[Sequence[float]]) -> list[Group]:
    members = runs[shown.rows]
    failed = arrays.sums(shown.groups[table.failed()[members]], shown.size)
    latencies = _latencies(shown, table.durations_us()[members] if "tool" not in shown.keys else None)
    groups = []
    for values, count, failures, spent, latency in zip(
        shown.values(), shown.sums().tolist(), failed.tolist(), spending, latencies, strict=True
    ):
        tokens_in, tokens_out, usd, unpriced, priced = spent
        figures = (int(tokens_in), int(tokens_out), float(usd), int(unpriced), usd if priced and not unpriced else None)
        groups.append(Group(dict(zip(shown.keys, values, strict=True)), count, failures, *figures, *latency))
    return groups


def _latencies(grouping: Grouping, microseconds: Array | None) -> list[tuple[float | None, float | None]]:
    if microseconds is None:
        return [(None, None)] * grouping.size
    p50, p95 = (each.tolist() for each in arrays.percentiles(grouping.groups, grouping.size, microseconds, _SHARES))
    return [(None, None) if isnan(a) else (round(a) / 1e3, round(b) / 1e3) for a, b in zip(p50, p95, strict=True)]


def _add_findings_and_scores(
    table: RunTable, members: Array, shown: Grouping, groups: list[Group], hide_muted: bool
) -> None:
    def tally(runs: Array, names: Coded, values: Array | None) -> Iterator[tuple[Group, str, int, float]]:
        """For each group and name, count the rows of the group's runs, and sum their values."""
        if not len(runs):
            return iter(())
        has_rows = np.zeros(len(table), bool)
        has_rows[runs] = True
        among, width = has_rows[members], len(names.labels)
        rows, items = arrays.join(members[among], runs, len(table))
        pairs = arrays.paired(shown.groups[among][rows], names.codes[items], width)
        distinct, cells = arrays.factorise(pairs, shown.size * width)
        counts, totals = (
            arrays.sums(cells, len(distinct), each) for each in (None, None if values is None else values[items])
        )
        found = zip(distinct.tolist(), counts.tolist(), totals.tolist(), strict=True)
        named = sorted((names.labels[pair % width], pair // width, count, total) for pair, count, total in found)
        return ((groups[at], name, count, total) for name, at, count, total in named)

    for each, name, count, _ in tally(*table.finding_types(hide_muted), None):
        each.findings[name] = count
    scores = table.sources["scores"]
    for each, name, count, total in tally(table.runs_of("scores"), scores.text("name"), scores.numbers("value")):
        each.scores[name], each.scored_runs[name] = total / count, count


def _add_calls(table: RunTable, calls: Grouping, groups: dict[tuple[str, ...], Group]) -> None:
    source = table.sources["tools"]
    counts = calls.sums().tolist()
    failed = calls.among(source.numbers("failed") > 0).sums().tolist()
    latencies = _latencies(calls, source.numbers("duration_us")[calls.rows])
    for values, count, failures, latency in zip(calls.values(), counts, failed, latencies, strict=True):
        if each := groups.get(values):
            each.calls, each.failed_calls = count, failures
            each.duration_p50_ms, each.duration_p95_ms = latency
