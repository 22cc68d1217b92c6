"""Runs with more steps than can be held in memory. Every step is stored, but only the first are read."""

from collections.abc import Sequence
from typing import NamedTuple

from capybara_collector.pipeline import limits
from capybara_collector.pipeline.model import Step
from capybara_collector.store.database import Database

_EXTENTS = """
    SELECT run, COUNT(*), SUM(CASE WHEN event = 0 THEN 1 ELSE 0 END), SUM(failed), MAX(end_ns),
        MAX(CASE WHEN event = 0 AND kind <> 'other' THEN 1 ELSE 0 END)
    FROM spans WHERE run IN {rows} GROUP BY run
"""
# The root too, though it may start late or have no time.
_FIRST = "SELECT outline FROM spans WHERE run = ? ORDER BY event <> 0 OR parent <> '', start_ns, span, event LIMIT ?"
_UNREAD_CALLS = "(past the run limit)"


class Extent(NamedTuple):
    """What is known of a whole run without reading its outlines."""

    spans: int
    failed_spans: int
    end_ns: int
    is_agent: int


def too_long(db: Database, keys: Sequence[int]) -> dict[int, Extent]:
    """Those of these runs that are over the limit."""
    most = limits.MAX_RUN_STEPS
    large = [key for (key,) in db.select(f"SELECT id FROM runs WHERE received > {most} AND id IN {{rows}}", keys)]
    extents = db.select(_EXTENTS, large) if large else ()
    return {key: Extent(*map(int, whole)) for key, steps, *whole in extents if steps > most}


def first_outlines(db: Database, key: int) -> list[bytes]:
    return [outline for (outline,) in db.execute(_FIRST, [key, limits.MAX_RUN_STEPS])]


def unread_calls(extent: Extent) -> list[Step]:
    """Stands for the calls that were not read. It has no price, so every sum that includes it is a lower bound."""
    end = extent.end_ns
    step = Step("0" * 16, "unread", _UNREAD_CALLS, end, end, kind="llm", model=_UNREAD_CALLS)
    return [step] if extent.is_agent else []
