"""Decides when a service has become worse than it was, and when that is over. It uses the test of `compare`.

A test that is repeated raises a false alarm sooner or later. So a day's checks share one false-alarm rate: each gets
an equal part of it (Bonferroni's method), and checking more often makes every check stricter.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from capybara_collector.analysis.statistics import FALSE_ALARM_RATE, Difference, Measure, Metric, differences

Array = NDArray[Any]

_DAY = 86_400.0
_FEWEST_RUNS = 10  # on either side of a test
_MOST_RUNS = 20_000  # on either side; more are thinned out evenly
_FEWEST_TO_RECOVER = 20
_RECOVERY_RATE = 0.001  # the chance that one test takes runs that are no better for better
_LEAST_SHARE_CHANGE = 0.01
_LEAST_SCORE_CHANGE = 0.05  # a score moves within a narrow range
_GONE_AFTER = 10  # a version is gone once it has missed this many of its usual turns


class Policy(NamedTuple):
    """How often checks are made, and what they compare. Times are seconds."""

    interval: float
    window: float
    baseline: float
    min_change: float

    @property
    def false_alarm_rate(self) -> float:
        """Of one test. A check makes two: of the new version, and of the window."""
        return FALSE_ALARM_RATE * min(self.interval / _DAY, 1) / 2


class Change(Struct, frozen=True):
    """One metric before a regression, and during or after it."""

    name: str
    before: float
    after: float


class Regression(Struct, frozen=True):
    """A period in which one service was worse in one environment. Times are Unix nanoseconds."""

    service: str
    environment: str
    version: str  # empty if it was found in the window, whatever the versions
    previous_version: str
    since: int
    found_at: int
    runs: int  # that showed it, or that showed that it was over
    baseline_runs: int
    changes: list[Change]
    status: Literal["firing", "resolved", "expired"] = "firing"
    until: int = 0


class ServiceRuns(NamedTuple):
    """The finished runs of one service in one environment."""

    service: str
    environment: str
    positions: Array  # into the arrays below, in the order in which the runs ended
    ends: Array
    versions: Array  # positions in `version_names`
    version_names: Sequence[str]
    measures: Sequence[Measure]


class RegressionCheck:
    """One look at one service, at the time `now`. `earlier` are its recent regressions."""

    def __init__(self, runs: ServiceRuns, earlier: Sequence[Regression], policy: Policy, now: int) -> None:
        self._runs, self._policy, self._now = runs, policy, now
        self._window, self._baseline = int(policy.window * 1e9), int(policy.baseline * 1e9)
        self._firing = next((each for each in earlier if each.status == "firing"), None)
        # The runs of a regression that is over must neither raise it again nor lower the bar for the next.
        self._positions = runs.positions
        for each in earlier:
            if each.status == "resolved":
                ends = runs.ends[self._positions]
                self._positions = self._positions[(ends < each.since) | (ends > each.until)]
        self._ends, self._versions = runs.ends[self._positions], runs.versions[self._positions]

    def news(self) -> Regression | None:
        """A regression that has just been found, or the firing one if it has just ended."""
        if firing := self._firing:
            if resolved := self._resolved(firing):
                return resolved
            is_old = self._now - firing.found_at > self._baseline
            return replace(firing, status="expired", until=self._now) if is_old else None
        for version, since in self._suspects():
            before, during = self._sides(version, since)
            if min(len(before), len(during)) < _FEWEST_RUNS:
                continue
            found = self._compare(before, during, self._policy.false_alarm_rate)
            if changes := [_change(each) for each in found if each.verdict == "worse"]:
                runs, previous = self._runs, self._commonest_version(before[-100:]) if version else ""
                sizes = len(during), len(before)
                return Regression(runs.service, runs.environment, version, previous, since, self._now, *sizes, changes)
        return None

    def _suspects(self) -> Iterator[tuple[str, int]]:
        """The newest version that has enough runs, if it is new and in use, and then the window. Each has its start."""
        codes, firsts, counts = np.unique(self._versions, return_index=True, return_counts=True)
        in_use = np.isin(codes, self._versions[self._ends > self._now - self._window]) & (counts >= _FEWEST_RUNS)
        if in_use.any():
            first = firsts[in_use].max()
            name, since = self._runs.version_names[self._versions[first]], int(self._ends[first])
            if name and since > self._now - self._baseline:
                yield name, since
        yield "", self._now - self._window

    def _sides(self, version: str, since: int) -> tuple[Array, Array]:
        """The runs that came before, and those under suspicion. Older versions count as before while they last."""
        is_before = self._ends < since
        if not is_before.any():
            return self._positions[:0], self._positions
        is_recent = self._ends >= self._ends[is_before][-1] - self._baseline
        if not version:
            return self._positions[is_before & is_recent], self._positions[~is_before]
        is_own = self._is_of(version)
        is_older = np.isin(self._versions, self._versions[is_before]) & ~is_own
        return self._positions[is_older & is_recent], self._positions[is_own & ~is_before]

    def _resolved(self, firing: Regression) -> Regression | None:
        """It is over once the latest runs are about as before, and either clearly better or of another version."""
        before, during = self._sides(firing.version, firing.since)
        before = before[self._runs.ends[before] < firing.since]
        successors = self._successors(firing.version) if firing.version else during[:0]
        latest = successors if len(successors) else during
        names, size = {change.name for change in firing.changes}, _FEWEST_TO_RECOVER
        while size <= len(latest) and len(before):
            rest, last = latest[:-size], latest[-size:]
            found = self._compare(before, last, FALSE_ALARM_RATE, names)
            if _is_back(firing, found) and (
                len(successors)
                or size >= 2 * firing.runs
                or any(each.verdict == "better" for each in self._compare(rest, last, _RECOVERY_RATE, names))
            ):
                changes = [_change(each) for each in found if each.a is not None and each.b is not None]
                return replace(firing, status="resolved", until=self._now, runs=size, changes=changes)
            size *= 2
        return None

    def _successors(self, version: str) -> Array:
        """The runs since a version's last one, if they are so many that it must be gone, and not just a canary."""
        if not len(own := np.flatnonzero(self._is_of(version))[-100:]):
            return self._positions[:0]
        later, usual_gap = self._positions[own[-1] + 1 :], (own[-1] - own[0] + 1) / len(own)
        return later if len(later) >= _GONE_AFTER * usual_gap else later[:0]

    def _is_of(self, version: str) -> Array:
        names = self._runs.version_names
        is_own: Array = self._versions == (names.index(version) if version in names else -1)
        return is_own

    def _commonest_version(self, positions: Array) -> str:
        return self._runs.version_names[int(np.bincount(self._runs.versions[positions]).argmax())]

    def _compare(self, a: Array, b: Array, rate: float, names: set[str] | None = None) -> list[Difference]:
        sides, metrics = [side[:: len(side) // _MOST_RUNS + 1] for side in (a, b)], []
        for name, values, known, percentile, _, higher_is_better in self._runs.measures:
            if names is None or name in names:
                one, other = (values[side if isinstance(known, bool) else side[known[side]]] for side in sides)
                tolerance = _LEAST_SCORE_CHANGE if name.startswith("scores.") else self._policy.min_change
                if values.dtype == bool and one.any():
                    tolerance = max(tolerance, _LEAST_SHARE_CHANGE / one.mean())
                # Most types of finding and most scores are other services'.
                if names or one.any() or other.any():
                    metrics.append(Metric(name, one, other, percentile, higher_is_better, tolerance))
        return differences(metrics, rate)


def _is_back(firing: Regression, found: list[Difference]) -> bool:
    """Whether no metric is still worse, and each has come more than halfway back. One that is unknown has not."""
    now = {each.name: each for each in found}
    for change in firing.changes:
        if (each := now.get(change.name)) is None:
            continue  # no run has this finding any more, or it is muted
        if each.b is None or each.verdict == "worse" or (each.b - change.before) / (change.after - change.before) > 0.5:
            return False
    return True


def _change(difference: Difference) -> Change:
    return Change(difference.name, difference.a or 0.0, difference.b or 0.0)
