"""What the billed calls cost, summed by day, model, project, service or run."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .reader import Reader, RunFilter, _conditions

# The columns that each way of grouping gives a row.
DIMENSIONS = {
    "day": ("day",),
    "model": ("model",),
    "project": ("project",),
    "service": ("service",),
    "run": ("run", "label", "run_key", "own_id", "trace"),
}

# Every time zone's midnight falls on a quarter of an hour.
_SLOT_SECONDS = 900

# A reported cost cannot be split where the model has no known rates.
_SPLIT = "input_usd + cache_read_usd + cache_write_usd > 0"
_SUMS = {
    "calls": "COUNT(*)",
    "unpriced_calls": "SUM(cost_usd IS NULL)",
    "tokens_in": "SUM(tokens_in)",
    "tokens_cache_read": "SUM(tokens_cache_read)",
    "tokens_cache_write": "SUM(tokens_cache_write)",
    "tokens_out": "SUM(tokens_out)",
    "priced_usd": "TOTAL(cost_usd)",
    "input_usd": "TOTAL(input_usd)",
    "cache_read_usd": "TOTAL(cache_read_usd)",
    "cache_write_usd": "TOTAL(cache_write_usd)",
    "output_usd": f"TOTAL(IIF({_SPLIT}, MAX(cost_usd - input_usd - cache_read_usd - cache_write_usd, 0), 0))",
}

_EXACT_CALLS = """(
    SELECT * FROM calls WHERE run NOT IN (SELECT id FROM fresh_runs) UNION ALL SELECT * FROM fresh_calls
)"""

# A subagent is whatever works beneath a tool call. UNION ends the climb where parents form a cycle.
_DELEGATED = """
    CREATE TEMP TABLE delegated AS
    WITH RECURSIVE above (run, owner, parent, kind) AS (
        SELECT run, owner, owner, '' FROM sums WHERE owner <> ''
        UNION
        SELECT a.run, a.owner, s.parent, s.kind
        FROM above a CROSS JOIN spans s ON s.run = a.run AND s.span = a.parent AND s.event = 0
        WHERE a.kind <> 'tool'
    )
    SELECT DISTINCT run, owner FROM above WHERE kind = 'tool'
"""


def exact_calls(store: Reader) -> str:
    """What to select calls from, with those of stale runs worked out afresh."""
    return "calls" if store._exact_runs == "runs" else _EXACT_CALLS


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
    """Goes through the calls once. `since_ns` and `model` choose calls; the rest of the filter chooses runs."""

    def __init__(self, store: Reader, wanted: RunFilter, project: str | None = None) -> None:
        self._db = db = store._db
        where, values = _conditions(wanted)
        runs = f"{store._exact_runs} {where}"
        db.execute(f"CREATE TEMP TABLE chosen AS SELECT id, trace, own_id, label, service, project FROM {runs}", values)
        db.execute("CREATE UNIQUE INDEX temp.chosen_ids ON chosen (id)")
        db.execute(
            f"""
            CREATE TEMP TABLE sums AS
            SELECT run, owner, name AS model, start_ns / {_SLOT_SECONDS * 10**9} AS slot,
                {", ".join(f"{sql} AS {name}" for name, sql in _SUMS.items())}
            FROM {exact_calls(store)}
            WHERE billed AND start_ns >= ? AND INSTR(LOWER(name), LOWER(?))
                AND run IN (SELECT id FROM chosen WHERE INSTR(LOWER(project), LOWER(?)))
            GROUP BY run, owner, model, slot
            """,
            (wanted.since_ns or 0, wanted.model or "", project or ""),
        )
        db.execute(_DELEGATED)
        db.execute(
            f"""
            CREATE TEMP TABLE spent AS
            SELECT {", ".join(_SUMS)}, model, project, service, label, own_id, trace, run AS run_key,
                COALESCE(NULLIF(own_id, ''), trace) AS run, (run, owner) IN delegated AS by_subagent,
                IIF(slot, DATE(slot * {_SLOT_SECONDS}, 'unixepoch', 'localtime'), '') AS day
            FROM sums CROSS JOIN chosen ON chosen.id = sums.run
            """
        )

    def by(self, dimensions: Sequence[str], limit: int | None = None) -> list[Spend]:
        """Dearest first. With no dimensions, the total; nothing where there are no calls."""
        columns = [column for dimension in dimensions for column in DIMENSIONS[dimension]]
        keys = ", ".join(DIMENSIONS[dimension][0] for dimension in dimensions) or "NULL"
        rows = self._db.execute(
            f"""
            SELECT {", ".join(f"SUM({name})" for name in _SUMS)}, TOTAL(priced_usd * by_subagent),
                SUM((tokens_in + tokens_out) * by_subagent), COUNT(DISTINCT run_key){"".join(f", {c}" for c in columns)}
            FROM spent GROUP BY {keys} ORDER BY SUM(priced_usd) DESC, SUM(tokens_in + tokens_out) DESC, {keys} LIMIT ?
            """,
            [-1 if limit is None else min(limit, 2**62)],
        )
        sums = len(Spend.__struct_fields__) - 1
        return [Spend(*row[:sums], dict(zip(columns, row[sums:], strict=True))) for row in rows]  # type: ignore[call-arg]

    def total(self) -> Spend:
        return next(iter(self.by(())), Spend(0, 0, 0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0, 0, {}))
