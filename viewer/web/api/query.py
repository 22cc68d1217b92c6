"""Reads a request's parameters: the run filter, the time zone and the page."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import tzinfo
from math import isfinite
from typing import Any, get_args

from msgspec.structs import replace
from multidict import MultiMapping

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import units
from capybara_collector.report.sides import parse_side
from capybara_collector.store.queries.periods import PERIODS, bounds_of, parse_zone
from capybara_collector.store.queries.run_filter import RunFilter, ScoreCondition, parse_pair
from capybara_collector.store.write.summary import Status

Query = MultiMapping[str]

_TEXT_FILTERS = ("finding", "model", "source", "service", "version", "session", "user", "environment")
_LARGEST_PAGE = 1000


class RequestError(Exception):
    """An error to return to the browser, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@contextmanager
def refused_with(status: int) -> Iterator[None]:
    """Turn a CapybaraError into a RequestError. Use it inside a snapshot, which reports the store's own faults."""
    try:
        yield
    except CapybaraError as error:
        raise RequestError(status, str(error)) from None


def run_filter(query: Query) -> RunFilter:
    """The filters of `capybara runs`, with `from`, `problem` and a `side` of a comparison."""
    given: dict[str, Any] = {name: query[name] for name in _TEXT_FILTERS if query.get(name)}
    try:
        given |= {
            f"{name}_ns": units.parse_since(query[name]) for name in ("since", "from", "until") if query.get(name)
        }
        wanted = RunFilter(
            everything=bool(query.get("all")),
            hide_muted=not query.get("muted"),
            count_replays=bool(query.get("replays")),
            status=_status(query["status"]) if query.get("status") else None,
            min_cost=_dollars(query["min_cost"]) if query.get("min_cost") else None,
            problem=query.get("problem", "").strip().lower() or None,
            where=tuple(map(parse_pair, query.getall("where", ()))),
            scores=tuple(map(ScoreCondition.parse, query.getall("score", ()))),
            **given,
        )
        return _with_periods_as_times(parse_side(query["side"], wanted) if query.get("side") else wanted, zone(query))
    except (ValueError, OverflowError) as error:
        raise RequestError(400, str(error)) from None


def zone(query: Query) -> tzinfo | None:
    """The reader's time zone, or None for this machine's, as when it does not know the browser's."""
    with suppress(ValueError):
        return parse_zone(query["zone"]) if query.get("zone") else None
    return None


def page(query: Query, size: int) -> tuple[int, int]:
    """The limit and the offset."""
    return min(_count(query, "limit", size), _LARGEST_PAGE), _count(query, "offset", 0)


def _with_periods_as_times(wanted: RunFilter, zone: tzinfo | None) -> RunFilter:
    for key, value in wanted.where:
        if key in PERIODS:
            start, end = bounds_of(value, key, zone)
            start, end = min(max(start, wanted.from_ns or 0), 2**63 - 1), max(min(end, wanted.until_ns or 2**63 - 1), 0)
            wanted = replace(wanted, from_ns=start, until_ns=end)
    return replace(wanted, where=tuple(pair for pair in wanted.where if pair[0] not in PERIODS))


def _status(text: str) -> str:
    if (status := text.strip().lower()) not in get_args(Status):
        raise ValueError(f"a status is one of {', '.join(get_args(Status))}, not {text!r}")
    return status


def _dollars(text: str) -> float:
    with suppress(ValueError):
        if isfinite(usd := float(text.strip().removeprefix("$"))):
            return usd
    raise ValueError(f"expected a cost in dollars, such as 0.25, not {text!r}")


def _count(query: Query, name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise RequestError(400, f"{name} must be a whole number below a billion")
    return int(text)
