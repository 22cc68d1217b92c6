"""Works out a run's totals and counted calls. The writer stores them; readers do the same for runs still stale."""

import sqlite3
from operator import attrgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from ..analysis.counting import Call
from ..analysis.run import Run
from ..pipeline.model import Step, Usage
from . import bulk, spending
from .codec import cleaned, count, text
from .content import StoredRun

LABEL_LENGTH = 200

# A run is open until its root comes, and is then as its root says.
Status = Literal["ok", "error", "open"]


class Summary(Struct, gc=False):
    """The columns of `runs` that follow from its spans."""

    is_agent: bool
    label: str
    status: Status
    start_ns: int
    end_ns: int
    service: str
    version: str
    session: str
    user_id: str
    project: str
    model: str  # the one that cost most
    models: str  # all of them, one on a line
    spans: int
    failed_spans: int
    llm_calls: int
    tool_calls: int
    retrievals: int
    tokens_in: int
    tokens_cache_read: int
    tokens_cache_write: int
    tokens_out: int
    cost_usd: float | None
    priced_usd: float
    unpriced_calls: int


COLUMNS = ", ".join(Summary.__struct_fields__)
_CALL_COLUMNS = "run, position, kind, span, name, start_ns, end_ns, failed, stand_in"
_NO_USAGE = Usage()


def summarise(stored: StoredRun) -> Summary:
    run, totals = stored.run, stored.run.totals
    steps, root = run.tree.steps, run.tree.root
    ranked = [root, *steps] if root else []

    def first(field: str) -> str:
        return next(filter(None, map(attrgetter(field), ranked)), "")

    question = " ".join((stored.question() or "").lstrip()[: 4 * LABEL_LENGTH].split())
    label = question or (root.name if root else "")
    return Summary(
        run.is_agent_run,
        label if len(label) <= LABEL_LENGTH else label[: LABEL_LENGTH - 1] + "…",
        ("error" if root.failed else "ok") if root and root.is_root else "open",
        next((step.start for step in steps if step.start), 0),
        max([step.end for step in steps], default=0),
        first("service"),
        first("version"),
        first("session"),
        first("user"),
        first("project"),
        totals.main_model,
        "\n".join(sorted({call.step.model for call in (*run.llm_calls, *run.billed)} - {""})),
        len(steps),
        sum([step.failed for step in steps]),
        len(run.llm_calls),
        len(run.tool_calls),
        len(run.retrievals),
        totals.tokens_in,
        totals.tokens_cache_read,
        totals.tokens_cache_write,
        totals.tokens_out,
        totals.cost_usd,
        totals.priced_usd,
        totals.unpriced_calls,
    )


class Summaries:
    """Gathers the summaries and calls of several runs, to write them together."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.spans = 0
        self._runs: list[bulk.Row] = []
        self._metered: list[bulk.Row] = []
        self._unmetered: list[bulk.Row] = []

    def add(self, key: int, steps: list[Step] | None = None) -> None:
        stored = StoredRun(self._db, key, steps)
        self.spans += len(stored.steps)
        self._runs.append([key, *cleaned(astuple(summarise(stored)))])
        self._add_calls(key, stored.run)

    def write(self, prefix: str = "") -> None:
        """Into the tables whose names have this prefix; that of runs already has a row for each."""
        runs, calls, spent = (prefix + table for table in ("runs", "calls", "spending"))
        keys = [row[0] for row in self._runs]
        values = ", ".join(f"{name} = s.{name}" for name in Summary.__struct_fields__)
        update = f"UPDATE {runs} SET due_ms = NULL, {values} FROM s WHERE {runs}.id = s.id"
        bulk.execute(self._db, f"WITH s (id, {COLUMNS}) AS (VALUES {{rows}}) {update}", self._runs)
        for table in (calls, spent):
            bulk.select(self._db, f"DELETE FROM {table} WHERE run IN {{rows}}", keys)
        bulk.execute(self._db, f"INSERT OR FAIL INTO {calls} VALUES {{rows}}", self._metered)
        bulk.execute(self._db, f"INSERT OR FAIL INTO {calls} ({_CALL_COLUMNS}) VALUES {{rows}}", self._unmetered)
        bulk.select(self._db, f"INSERT OR FAIL INTO {spent} {spending.summed(calls, 'run IN {rows}')}", keys)

    def _add_calls(self, key: int, run: Run) -> None:
        metered, delegated = run.llm_calls + [call for call in run.billed if call.step.kind != "llm"], _delegated(run)
        self._metered += [_metered_row(key, at, call, call.owner in delegated) for at, call in enumerate(metered)]
        for at, tool in enumerate(run.tool_calls, len(metered)):
            end = tool.step.end if tool.call else tool.time
            self._unmetered.append(
                (key, at, "tool", tool.step.span, text(tool.tool), tool.time, end, +tool.failed, +(not tool.call))
            )
        for at, call in enumerate(run.retrievals, len(metered) + len(run.tool_calls)):
            step = call.step
            self._unmetered.append(
                (key, at, step.kind, step.span, text(step.name), step.start, step.end, +step.failed, 0)
            )


def _delegated(run: Run) -> set[str]:
    """Tool calls and all beneath them: a subagent is whatever works there."""
    spans: set[str] = set()
    for step in run.tree.top_down:
        if step.kind == "tool" or step.parent in spans:
            spans.add(step.span)
    return spans


def _metered_row(key: int, position: int, call: Call, by_subagent: bool) -> bulk.Row:
    step = call.step
    usage, cost = (step.usage or _NO_USAGE, step.cost) if call.billed else (_NO_USAGE, None)
    return (
        *(key, position, step.kind, step.span, text(step.model), step.start, step.end, +step.failed, 0),
        *(+call.billed, +by_subagent, text(step.provider)),
        *(count(usage.input), count(usage.cache_read), count(usage.cache_write), count(usage.output)),
        *((cost.total, cost.input, cost.cache_read, cost.cache_write) if cost else (None, None, None, None)),
    )
