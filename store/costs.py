"""What the billed calls cost, summed by day, model, project, service or run."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .reader import Reader, RunFilter, conditions
from .spending import SLOT_NS, SUMS, summed

# The columns that each way of grouping gives a row.
DIMENSIONS = {
    "day": ("day",),
    "model": ("model",),
    "project": ("project",),
    "service": ("service",),
    "run": ("run", "label", "run_key", "own_id", "trace"),
}


class Spend(Struct):
    """The dollars are those of the calls that have a price."""

    calls: int
    unpriced_calls: int
    tokens_in: int
    tokens_cache_read: int
    tokens_cache_write: int
    tokens_out: int
    priced_usd: float
    input_usd: float
    cache_read_usd: float
    cache_write_usd: float
    output_usd: float
    subagent_usd: float
    subagent_tokens: int
    runs: int
    group: dict[str, Any]

    @property
    def cost_usd(self) -> float | None:
        """None unless every call has a price."""
        return None if self.unpriced_calls else self.priced_usd


class Costs:
    """`since_ns` and `model` choose calls; the rest of the filter chooses runs."""

    def __init__(self, store: Reader, wanted: RunFilter, project: str | None = None) -> None:
        self._db = store.db
        where, values = conditions(wanted)
        since, spending = wanted.since_ns or 0, store.exact("spending")
        # Only the slot in which the period starts has to be summed from its calls.
        edge = since // SLOT_NS
        in_edge = f"run IN (SELECT run FROM {spending} WHERE slot = {edge}) AND start_ns / {SLOT_NS} = {edge}"
        of_edge = summed(store.exact("calls"), f"{in_edge} AND start_ns >= {since}")
        self._db.execute(
            f"""
            CREATE TEMP TABLE spent AS
            SELECT {", ".join(SUMS)}, by_subagent, model, project, service, run AS run_key,
                IIF(slot, DATE(slot * {SLOT_NS // 10**9}, 'unixepoch', 'localtime'), '') AS day,
                COALESCE(NULLIF(own_id, ''), trace) AS run, label, own_id, trace
            FROM (SELECT * FROM {spending} WHERE slot > {edge} UNION ALL {of_edge})
            JOIN (SELECT id, trace, own_id, label, service, project FROM {store.exact_runs} {where}) ON id = run
            WHERE INSTR(LOWER(model), LOWER(?)) AND INSTR(LOWER(project), LOWER(?))
            """,
            [*values, wanted.model or "", project or ""],
        )

    def by(self, dimensions: Sequence[str], limit: int | None = None) -> list[Spend]:
        """Dearest first. With no dimensions, the total; nothing where there are no calls."""
        columns = [column for dimension in dimensions for column in DIMENSIONS[dimension]]
        keys = ", ".join(DIMENSIONS[dimension][0] for dimension in dimensions) or "NULL"
        rows = self._db.execute(
            f"""
            SELECT {", ".join(f"SUM({name})" for name in SUMS)}, TOTAL(priced_usd * by_subagent),
                SUM((tokens_in + tokens_out) * by_subagent), COUNT(DISTINCT run_key){"".join(f", {c}" for c in columns)}
            FROM spent GROUP BY {keys} ORDER BY SUM(priced_usd) DESC, SUM(tokens_in + tokens_out) DESC, {keys} LIMIT ?
            """,
            [-1 if limit is None else min(limit, 2**62)],
        )
        sums = len(Spend.__struct_fields__) - 1
        return [Spend(*row[:sums], dict(zip(columns, row[sums:], strict=True))) for row in rows]  # type: ignore[call-arg]

    def total(self) -> Spend:
        return next(iter(self.by(())), Spend(0, 0, 0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, {}))
