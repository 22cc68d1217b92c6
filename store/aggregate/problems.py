"""Groups findings into problems, and ranks them."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.arrays import Array, Coded
from capybara_collector.store.aggregate.grouping import group
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries import findings
from capybara_collector.store.queries.findings import EVERY_FINDING, SEVERITIES, FindingFilter, FindingRow
from capybara_collector.store.queries.problems import Occurrence, Problem
from capybara_collector.store.reader import Reader, RunFilter


def problems(store: Reader, run: int | None = None, wanted: FindingFilter = EVERY_FINDING) -> list[Problem]:
    """The matching findings grouped by fingerprint, the most urgent first."""
    table, of_runs = RunTable(store), wanted.runs or RunFilter(everything=True)
    source, runs = table.sources["findings"], table.runs_of("findings")
    fingerprints, versions, times = source.text("fingerprint"), source.text("version"), source.numbers("time_ns")
    real = np.full(len(table), True) if run is not None or of_runs.count_replays else table.numbers("is_replay") == 0
    selected = table.select(of_runs) if of_runs.is_selective else real
    chosen = selected[runs] & _matching(table, replace(wanted, run=run, runs=None))
    if not chosen.any():
        return []
    groups, size = fingerprints.codes[chosen], len(fingerprints.labels)
    latest = _latest(store, groups, size, times[chosen], source.numbers("arrival")[chosen])
    worst = arrays.greatest(groups, size, source.numbers("severity")[chosen])
    waste = source.numbers("wasted_usd")[chosen]
    wasted, knowing = (arrays.sums(groups, size, each) for each in (np.maximum(waste, 0), waste >= 0))
    counts = arrays.sums(groups, size)

    # From here on, a run counts once for each problem.
    once = arrays.starts(runs[chosen], groups)
    groups, members = groups[once], runs[chosen][once]
    affected = arrays.sums(groups, size)
    usd, unpriced, priced = (
        arrays.sums(groups, size, table.numbers(name)[members]) for name in ("priced_usd", "unpriced_calls", "has_cost")
    )
    since_ns = wanted.since_ns or of_runs.since_ns
    in_period = table.select(replace(of_runs, everything=False, since_ns=since_ns)) & (run is None)
    shares = affected / np.maximum(
        _runs_to_compare_with(table, in_period, groups, size, members), affected + (affected == 0)
    )

    ever = real[runs]
    first = _first_seen(fingerprints.take(ever), versions.take(ever), times[ever])
    in_one_version = arrays.count_distinct(fingerprints.codes[ever], size, versions.codes[ever]) == 1
    deployed, found = _latest_versions(table, runs, real, times), []
    for fingerprint, at in sorted((fingerprints.labels[at], at) for at in np.flatnonzero(counts).tolist()):
        seen, newest = first[at], latest[fingerprint]
        new = bool(in_one_version[at]) and seen.version == deployed.get(newest.service)
        cost = float(usd[at]) if priced[at] and not unpriced[at] else None
        figures = int(counts[at]), int(affected[at]), float(usd[at]), int(unpriced[at]), cost
        lost = float(wasted[at]) if knowing[at] else None
        found.append(Problem(newest, seen, new, SEVERITIES[worst[at]], *figures, lost, float(shares[at])))
    return sorted(found, key=lambda problem: problem.urgency, reverse=True)


def _matching(table: RunTable, wanted: FindingFilter) -> Array:
    """Whether each finding meets the filter's conditions on findings."""
    arrivals = table.sources["findings"].numbers("arrival")
    chosen = np.full(len(arrivals), True) if wanted.muted is None else table.muted == wanted.muted
    if (rest := replace(wanted, muted=None)) != EVERY_FINDING:
        where, values = rest.sql(table.store.now)
        chosen &= np.isin(arrivals, table.integers("arrival", f"findings f WHERE {where}", values))
    return chosen


def _latest(store: Reader, groups: Array, size: int, times: Array, arrivals: Array) -> dict[str, FindingRow]:
    newest = times == arrays.greatest(groups, size, times)[groups]
    listed = ",".join(map(str, arrivals[newest].tolist()))
    # Of those that share a time, the one that a list of findings would show first.
    rank = "ROW_NUMBER() OVER (PARTITION BY fingerprint ORDER BY trace, findings.id) AS place"
    tied = f"SELECT arrival, {rank} FROM findings JOIN runs ON runs.id = run WHERE arrival IN ({listed})"
    firsts = ",".join(str(each) for (each,) in store.db.execute(f"SELECT arrival FROM ({tied}) tied WHERE place = 1"))
    return {
        row.fingerprint: row for row in findings.select(store.db, (f"f.arrival IN ({firsts})", []), store.now, None)
    }


def _first_seen(fingerprints: Coded, versions: Coded, times: Array) -> dict[int, Occurrence]:
    earliest = times == -arrays.greatest(fingerprints.codes, len(fingerprints.labels), -times)[fingerprints.codes]
    rows = zip(*(each[earliest].tolist() for each in (fingerprints.codes, times, versions.codes)), strict=True)
    return dict(sorted({(at, Occurrence(time, versions.labels[code])) for at, time, code in rows}, reverse=True))


def _runs_to_compare_with(table: RunTable, chosen: Array, groups: Array, size: int, members: Array) -> Array:
    """For each problem, the number of chosen runs of its runs' service, or of all if they have several."""
    services = table.text("service")
    totals, own = arrays.sums(services.codes[chosen], len(services.labels)), services.codes[members]
    last, first = arrays.greatest(groups, size, own), -arrays.greatest(groups, size, -own)
    return np.where(first == last, totals[np.maximum(last, 0)], totals.sum())


def _latest_versions(table: RunTable, runs: Array, real: Array, times: Array) -> dict[str, str]:
    """For each service that has had several versions, the last to appear. Old and new often run side by side."""
    keys, starts, source = ("service", "version"), table.numbers("start_ns"), table.sources["findings"]
    seen: list[tuple[int, str, str]] = []
    for rows, chosen, own, when in (
        (np.arange(len(table), dtype=np.int32), real & (starts > 0), {}, starts),
        (runs, real[runs], {key: source.text(key) for key in keys}, times),  # for a service that is never a run's root
    ):
        pairs = group(table, rows, chosen, keys, own)
        firsts = (-arrays.greatest(pairs.groups, pairs.size, -when[pairs.rows])).tolist()
        seen += [(first, version, service) for first, (service, version) in zip(firsts, pairs.values(), strict=True)]
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    for _, version, service in sorted(seen):
        versions[service][version] = None
    return {service: later[-1] for service, each in versions.items() if (later := list(filter(None, [*each][1:])))}
