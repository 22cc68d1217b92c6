"""Compares two sets of runs that a user has named, such as `version=1.4` or `since=14d,until=7d`."""

import re
from collections.abc import Collection
from datetime import tzinfo

from msgspec.structs import replace

from capybara_collector.analysis.dimensions import PASSED
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.units import parse_since
from capybara_collector.store.aggregate.compare import Comparison, compare
from capybara_collector.store.aggregate.stats import stats
from capybara_collector.store.queries import keys
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.queries.run_filter import RunFilter, ScoreCondition, parse_pair
from capybara_collector.store.reader import Reader

_NEXT_CONDITION = re.compile(r",(?=\s*[^\s,=]+\s*=)")


def compare_named(
    store: Reader, a: str, b: str, within: RunFilter, lower_is_better: Collection[str] = (), zone: tzinfo | None = None
) -> Comparison:
    """Compare two named parts of the runs `within` a filter. Raises CapybaraError if either is misspelt or empty."""
    lower = [name.removeprefix("scores.") for name in lower_is_better]
    if lower and (unknown := sorted(set(lower).difference(known := keys.score_names(store)))):
        raise CapybaraError(
            f"no run has a score named {unknown[0]!r}. The scores are: {keys.listing(known) or 'none'}."
        )
    sides = parse_side(a, within), parse_side(b, within)
    found = compare(store, *sides, lower, zone)
    if not ((found.a_runs and found.b_runs) or within.count_replays):  # `check` stores its results as replays.
        cases = replace(within, count_replays=True, scores=(*within.scores, ScoreCondition.parse(f"{PASSED}>=0")))
        if PASSED in keys.score_names(store):
            checked = compare(store, parse_side(a, cases), parse_side(b, cases), lower, zone)
            found = checked if checked.a_runs and checked.b_runs else found
    for name, side, runs in (a, sides[0], found.a_runs), (b, sides[1], found.b_runs):
        if not runs:
            raise CapybaraError(f"{name} has no runs: {_why_empty(store, side, zone)}")
    return found


def parse_side(text: str, within: RunFilter) -> RunFilter:
    """Narrow a filter by conditions such as `model=gpt-4o,since=7d`. Raises CapybaraError."""
    try:
        for condition in _NEXT_CONDITION.split(text):
            if "=" not in condition:
                raise ValueError(f"expected KEY=VALUE, such as version={condition.strip() or '1.4'}, not {text!r}")
            key, value = parse_pair(condition)
            if key.lower() == "since":
                within = replace(within, since_ns=max(parse_since(value), within.since_ns or 0))
            elif key.lower() == "until":
                within = replace(within, until_ns=min(parse_since(value), within.until_ns or 2**63 - 1))
            else:
                within = replace(within, where=(*within.where, (key, value)))
    except ValueError as error:
        raise CapybaraError(str(error)) from None
    return within


def parse_filter(store: Reader, where: str, since: str, score: str) -> RunFilter:
    """Build a filter from conditions as `parse_side` takes them, a time and a test of a score. Any may be empty."""
    wanted = RunFilter(hide_muted=True)
    for conditions in filter(None, [where.strip(), since and f"since={since}"]):
        wanted = parse_side(conditions, wanted)
    if period := next((key for key, _ in wanted.where if key in PERIODS), None):
        raise CapybaraError(f"choose a time with since and until, not with {period}")
    keys.checked_keys(store, [key for key, _ in wanted.where])
    try:
        return replace(wanted, scores=(ScoreCondition.parse(score),) if score else ())
    except ValueError as error:
        raise CapybaraError(str(error)) from None


def _why_empty(store: Reader, side: RunFilter, zone: tzinfo | None) -> str:
    if reason := keys.why_empty(store, side):
        return reason
    period = next((key for key, _ in side.where if key in PERIODS), "day")
    if not (groups := stats(store, RunFilter(side.everything), [period], 10, None, zone).groups):
        return "the store has none, except for any replays."
    latest = keys.listing([group.keys[period] for group in reversed(groups)])
    return f"none meets all the conditions together. The latest values of {period} are {latest}."
