"""Chooses the periods that a chart has a bar for."""

from datetime import tzinfo
from typing import NamedTuple

from msgspec.structs import replace

from capybara_collector.report.json_documents import Document
from capybara_collector.report.units import iso_time
from capybara_collector.store.queries.periods import bounds_of, period_of, periods_between
from capybara_collector.store.reader import Reader, RunFilter

_DAY_NS = 86400 * 10**9
_LONGEST_DAYS = {"hour": 3, "day": 100, "week": 700}  # that a chart divides into each period
_MOST_BARS = 120


class TimeAxis(NamedTuple):
    """The consecutive periods that cover a filter's time."""

    period: str
    names: list[str]
    bounds: list[tuple[int, int]]  # of each, cut to the filter's

    def documents(self) -> list[Document]:
        return [
            {"name": name, "from": iso_time(start), "until": iso_time(end)}
            for name, (start, end) in zip(self.names, self.bounds, strict=True)
        ]


def start_of(wanted: RunFilter) -> int:
    """When the filter's time begins, or 0 if it has no beginning."""
    return max(wanted.since_ns or 0, wanted.from_ns or 0)


def time_axis(store: Reader, wanted: RunFilter, zone: tzinfo | None) -> TimeAxis:
    """Choose a chart's periods. A filter with no beginning covers the store from its first run to its last."""
    start, end = start_of(wanted), min(wanted.until_ns or store.now, store.now)
    if not start:
        timed = RunFilter(wanted.everything, from_ns=10**9, until_ns=wanted.until_ns or 2**63 - 1)
        ends = [run.start_ns for ascending in (True, False) for run in store.runs(timed, 1, ascending=ascending)]
        start, end = (ends[0], ends[1] + 1) if ends else (end, end)
    period = next((name for name, days in _LONGEST_DAYS.items() if end - start <= days * _DAY_NS), "month")
    first, last = (period_of(max(each // 10**9, 1), period, zone) for each in (start, max(start, end - 1)))
    names = periods_between(first, last, period, _MOST_BARS)
    bounds = (bounds_of(name, period, zone) for name in names)
    cut = [(max(low, start_of(wanted)), min(high, wanted.until_ns or high)) for low, high in bounds]
    return TimeAxis(period, names, cut)


def period_before(store: Reader, wanted: RunFilter) -> RunFilter | None:
    """The same runs, in an equally long time that ends where the filter's begins. None if it has no beginning."""
    start, end = start_of(wanted), min(wanted.until_ns or store.now, store.now)
    if not 0 < start < end:
        return None
    return replace(wanted, since_ns=None, from_ns=max(2 * start - end, 10**9), until_ns=start)
