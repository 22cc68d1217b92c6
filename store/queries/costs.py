"""Sums the cost of billed calls by day, model, project, service or run."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from capybara_collector.store.queries.clauses import contains, like_pattern, limit_clause
from capybara_collector.store.reader import Reader, RunFilter, conditions
from capybara_collector.store.write.spending import SLOT_NS, SUMS, summed

DIMENSIONS = ("day", "model", "project", "service", "run")

_OF_A_RUN = ("label", "own_id", "trace")
_SUMMED = (*SUMS, "subagent_usd", "subagent_tokens")


class Spend(Struct):
    """The calls, tokens and cost of one group. The dollars cover only the calls that have a price."""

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
    group: dict[str, Any]  # by dimension. A run also has its `run_key`, `label`, `own_id` and `trace`

    @property
    def cost_usd(self) -> float | None:
        """The whole cost, or None unless every call has a price."""
        return None if self.unpriced_calls else self.priced_usd


class Costs:
    """Answers cost queries for one filter. `since_ns` and `model` select calls; the other fields select runs."""

    def __init__(self, store: Reader, wanted: RunFilter, project: str | None = None) -> None:
        db = self._db = store.db
        self._runs = store.exact_runs
        where, values = conditions(wanted)
        named = {contains(column): text for column, text in (("model", wanted.model), ("project", project)) if text}
        since, spending = wanted.since_ns or 0, store.exact("spending")
        # Only the slot in which the period starts has to be summed from its calls.
        edge = since // SLOT_NS
        in_edge = f"run IN (SELECT run FROM {spending} WHERE slot = {edge}) AND start_ns / {SLOT_NS} = {edge}"
        of_edge = summed(store.exact("calls"), f"{in_edge} AND start_ns >= {since}")
        # The days are those of this machine, wherever the database is.
        slots = db.execute(f"SELECT DISTINCT slot FROM {spending} WHERE slot >= {edge}")
        db.execute("CREATE TEMP TABLE days (day_slot BIGINT PRIMARY KEY, day TEXT)")
        db.load("days", ("day_slot", "day"), [(slot, _day(slot)) for (slot,) in slots])
        db.execute(
            f"""
            CREATE TEMP TABLE by_run AS
            SELECT {", ".join(SUMS)}, priced_usd * by_subagent AS subagent_usd,
                (tokens_in + tokens_out) * by_subagent AS subagent_tokens, run AS run_key, model, project, service,
                (SELECT day FROM days WHERE day_slot = slot) AS day,
                COALESCE(NULLIF(own_id, ''), trace) AS run
            FROM (SELECT * FROM {spending} WHERE slot > {edge} UNION ALL {of_edge}) spent
            JOIN (SELECT id, trace, own_id, service, project FROM {self._runs} {where}) chosen ON id = run
            WHERE {" AND ".join(named) or "TRUE"}
            """,
            [*values, *map(like_pattern, named.values())],
        )
        # Runs are listed, not counted, because one may be in several groups that are then put together.
        self._figures = ", ".join(
            [*(f"SUM({name}) AS {name}" for name in _SUMMED), f"{db.comma_separated('run_key')} AS run_key"]
        )
        # A small table from which every grouping can be computed, except that by run.
        others = ", ".join(dimension for dimension in DIMENSIONS if dimension != "run")
        db.execute(f"CREATE TEMP TABLE across_runs AS SELECT {self._figures}, {others} FROM by_run GROUP BY {others}")

    def by(self, dimensions: Sequence[str], limit: int | None = None) -> list[Spend]:
        """The cost grouped by these dimensions, the most expensive first."""
        table, keys = "by_run" if "run" in dimensions else "across_runs", ", ".join(dimensions)
        ranked = f"GROUP BY {keys} ORDER BY SUM(priced_usd) DESC, SUM(tokens_in + tokens_out) DESC, {keys}"
        if limit is not None:  # most figures are then summed only for the groups that are shown
            table += f" WHERE ({keys}) IN (SELECT {keys} FROM {table} {ranked}{limit_clause(limit)})"
        columns = {each: each for each in dimensions} | ({"run_key": "MIN(run_key)"} if "run" in dimensions else {})
        rows = self._db.execute(f"SELECT {', '.join([self._figures, *columns.values()])} FROM {table} {ranked}")
        found = [_spend(row, [*columns]) for row in rows]
        if "run" in dimensions:
            self._describe_runs([spend.group for spend in found])
        return found

    def total(self) -> Spend:
        [row] = self._db.execute(f"SELECT {self._figures} FROM across_runs")
        return _spend(row, ())

    def _describe_runs(self, groups: list[dict[str, Any]]) -> None:
        query = f"SELECT id, {', '.join(_OF_A_RUN)} FROM {self._runs} WHERE id IN {{rows}}"
        known = {key: rest for key, *rest in self._db.select(query, list({group["run_key"] for group in groups}))}
        for group in groups:
            group.update(zip(_OF_A_RUN, known[group["run_key"]], strict=True))


def _day(slot: int) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(slot * SLOT_NS // 10**9)) if slot else ""


def _spend(row: Sequence[Any], columns: Sequence[str]) -> Spend:
    sums: list[Any] = [
        (float if name.endswith("_usd") else int)(value or 0) for name, value in zip(_SUMMED, row, strict=False)
    ]
    run_keys, *group = row[len(_SUMMED) :]
    runs = len(set(run_keys.split(","))) if run_keys else 0
    return Spend(*sums, runs, dict(zip(columns, group, strict=True)))  # type: ignore[call-arg]
