"""Checks every service and environment of a store for regressions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from capybara_collector.analysis.regressions import Policy, Regression, RegressionCheck, ServiceRuns
from capybara_collector.pipeline.model import Severity
from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.compare import measures, worst_runs
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.reader import Reader, RunFilter


class StoredServices:
    """The agent runs that had ended by `now`, by service and environment. Replays are left out.

    A run with no root counts only if its last span ended before `quiet_since`.
    """

    def __init__(
        self, store: Reader, now: int, quiet_since: int, severity: Severity, lower_is_better: Collection[str]
    ) -> None:
        self._table = table = RunTable(store)
        self._now, self._ends = now, table.numbers("start_ns").astype(np.int64) + table.numbers("duration_ns")
        status = table.text("status")
        is_open = status.among(each == "open" for each in status.labels)
        self._chosen = table.select(RunFilter()) & (self._ends <= np.where(is_open, quiet_since, now))
        self._measures = list(measures(table, self._chosen, True, lower_is_better, severity))

    def news(
        self, earlier: Sequence[Regression], policy: Policy, is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[Regression, str]]:
        """Yield each regression that has begun or ended in a wanted environment, with the trace of a run to look at."""
        known = defaultdict(list)
        for each in earlier:
            known[each.service, each.environment].append(each)
        for runs in self._services():
            own = known[runs.service, runs.environment]
            is_active = own or self._ends[runs.positions[-1]] > self._now - policy.window * 1e9
            if not (is_active and is_wanted(runs.environment)):
                continue
            if found := RegressionCheck(runs, own, policy, self._now).news():
                yield found, self._example(runs, found) if found.status == "firing" else ""

    def _services(self) -> Iterator[ServiceRuns]:
        services, environments, versions = map(self._table.text, ("service", "environment", "version"))
        groups = arrays.paired(services.codes, environments.codes, len(environments.labels))
        positions = np.flatnonzero(self._chosen)
        positions = positions[np.lexsort([self._ends[positions], groups[positions]])]
        for own in np.split(positions, np.flatnonzero(arrays.starts(groups[positions])))[1:]:
            names = services.labels[services.codes[own[0]]], environments.labels[environments.codes[own[0]]]
            yield ServiceRuns(*names, own, self._ends, versions.codes, versions.labels, self._measures)

    def _example(self, runs: ServiceRuns, found: Regression) -> str:
        measure = next(each for each in self._measures if each.name == found.changes[0].name)
        shows = (self._ends >= found.since) & measure.known
        if found.version:
            shows &= runs.versions == runs.version_names.index(found.version)
        own = runs.positions[shows[runs.positions]]
        worst = worst_runs(own, measure.values[own], self._ends, measure.higher_is_better)
        return self._table.store.run(int(self._table.keys[worst[0]])).trace
