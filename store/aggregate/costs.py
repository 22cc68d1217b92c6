"""Sums the cost of billed calls by period, model, run or any other key."""

from collections.abc import Sequence
from datetime import tzinfo
from functools import cache
from typing import Any

import numpy as np
from msgspec import Struct

from capybara_collector.store.aggregate import arrays
from capybara_collector.store.aggregate.arrays import Array, Coded
from capybara_collector.store.aggregate.grouping import Grouping, group
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.queries.clauses import lowered
from capybara_collector.store.queries.keys import checked_keys
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.reader import Reader, RunFilter
from capybara_collector.store.schema.rollups import SOURCES
from capybara_collector.store.write.spending import SLOT_NS, SUMS, summed

DIMENSIONS = ("day", "model", "project", "service", "run")  # those of a report that names none

_OF_A_RUN = ("label", "own_id", "trace")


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
    """Answers cost queries for one filter. Its times and `model` select calls; the other fields select runs."""

    def __init__(
        self, store: Reader, wanted: RunFilter, project: str | None = None, zone: tzinfo | None = None
    ) -> None:
        self._store, self._wanted = store, wanted
        table = self._table = RunTable(store, zone)
        self._source = table.sources["spending"]
        since, until = wanted.since_ns or 0, wanted.until_ns or 2**63 - 1
        keys, slots = self._source.numbers("run"), self._source.numbers("slot").astype(np.int32)
        # Only the slots in which the period starts and ends have to be summed from their calls.
        first, last = since // SLOT_NS if since else -1, until // SLOT_NS
        at_edge = f"start_ns / {SLOT_NS} IN ({first}, {last}) AND start_ns >= {since} AND start_ns < {until}"
        query = summed(store.exact("calls"), f"run IN {{rows}} AND {at_edge}")
        rows = store.db.select(query, sorted(set(keys[(slots == first) | (slots == last)].tolist())))
        self._edge = dict(zip(SOURCES["spending"].columns, zip(*rows, strict=True), strict=False))
        self._numbers = cache(self._read)
        self._runs, models = table.positions(self._read("run")), self._source.text("model")
        codes = np.concatenate([models.codes, len(models.labels) + np.arange(len(rows))]) if rows else models.codes
        self._models = Coded.of(codes, [*models.labels, *self._edge.get("model", ())])
        chosen = table.select(wanted)
        if project:
            chosen &= _containing(table.text("project"), project)
        self._chosen = chosen[self._runs] & _containing(self._models, wanted.model or "")
        self._chosen[: len(slots)] &= (slots > first) & (slots < last)

    def by(self, dimensions: Sequence[str], limit: int | None = None) -> list[Spend]:
        """The cost grouped by these keys or by `run`, the most expensive first. Raises CapybaraError."""
        keys = checked_keys(self._store, dimensions, ["run"])
        own = {key: self._table.periods(self._numbers("slot").astype(np.int32), key) for key in keys if key in PERIODS}
        own |= {"model": self._models, "run": Coded(self._runs, range(len(self._table)))}
        every = group(self._table, self._runs, self._chosen, keys, own, self._wanted.hide_muted)
        tokens = every.sums(self._numbers("tokens_in"))
        tokens += every.sums(self._numbers("tokens_out"))
        found = self._spends(every.only(every.top([every.sums(self._numbers("priced_usd")), tokens], limit)))
        if "run" in keys:
            self._describe_runs([spend.group for spend in found])
            # Ties were broken by position, which depends on the order in which runs came.
            found.sort(key=lambda s: (-s.priced_usd, -s.tokens_in - s.tokens_out, [s.group[key] for key in keys]))
        return found

    def total(self) -> Spend:
        return self._spends(group(self._table, self._runs, self._chosen, (), {}))[0]

    def _spends(self, shown: Grouping) -> list[Spend]:
        groups, size = shown.groups, shown.size
        figures = {name: shown.sums(self._numbers(name)) for name in SUMS}
        delegated = shown.among(self._numbers("by_subagent") > 0)
        usd, *tokens = (delegated.sums(self._numbers(name)) for name in ("priced_usd", "tokens_in", "tokens_out"))
        figures |= {"subagent_usd": usd, "subagent_tokens": tokens[0] + tokens[1]}
        figures["runs"] = arrays.count_distinct(groups, size, self._runs[shown.rows])
        columns = [[*map(float if name.endswith("_usd") else int, each.tolist())] for name, each in figures.items()]
        values = [dict(zip(shown.keys, each, strict=True)) for each in shown.values()]
        return [*map(Spend, *columns, values)]

    def _read(self, name: str) -> Array:
        stored = self._source.numbers(name)
        return np.concatenate([stored, self._edge[name]]) if self._edge else stored

    def _describe_runs(self, groups: list[dict[str, Any]]) -> None:
        for each in groups:
            each["run_key"] = int(self._table.keys[each["run"]])
        query = f"SELECT id, {', '.join(_OF_A_RUN)} FROM {self._store.exact_runs} WHERE id IN {{rows}}"
        known = {key: rest for key, *rest in self._store.db.select(query, list({each["run_key"] for each in groups}))}
        for each in groups:
            each.update(zip(_OF_A_RUN, known[each["run_key"]], strict=True))
            each["run"] = each["own_id"] or each["trace"]


def _containing(column: Coded, text: str) -> Array:
    return column.among(lowered(text) in lowered(label) for label in column.labels)
