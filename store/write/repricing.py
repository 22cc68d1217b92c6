"""Changes the costs of stored spans, for `analyse`."""

from collections.abc import Callable

from capybara_collector.pipeline.model import Cost, Step
from capybara_collector.store.database import Database
from capybara_collector.store.schema import codec
from capybara_collector.store.write import outdated
from capybara_collector.store.write.call_keys import index_stored_calls
from capybara_collector.store.write.spans import outline_of

_OUTLINES = "SELECT run, span, event, outline FROM spans WHERE run IN {rows}"


def changed_outlines(db: Database, runs: list[int], price: Callable[[Step], None]) -> list[tuple[bytes, int, str, int]]:
    """The new outline, run, span and event of each span whose cost `price` changes."""
    rows = []
    for run, span, event, outline in db.select(_OUTLINES, runs):
        if (step := codec.read_step(outline)).usage:
            before = step.cost
            price(step)
            if _dollars(step.cost) != _dollars(before):
                rows.append((outline_of(step), run, span, event))
    return rows


def reprice(db: Database, runs: list[int], price: Callable[[Step], None]) -> None:
    """Price the runs' spans again, and mark the runs as stale."""
    with db.transaction():
        # First, so that no other writer replaces a span between its being read and written.
        db.select("UPDATE runs SET due_ms = 0, stamp = stamp + 1 WHERE id IN {rows}", runs)
        for row in changed_outlines(db, runs, price):
            db.execute("UPDATE spans SET outline = ? WHERE run = ? AND span = ? AND event = ?", row)
        outdated.add(db, index_stored_calls(db, runs), 0)  # Another run may be billed at these spans' prices.


def _dollars(cost: Cost | None) -> float | None:
    return round(cost.total, 12) if cost else None
