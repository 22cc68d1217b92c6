"""`capybara findings --group`."""

import time

from ...store.problems import Problem
from ...store.reader import Reader
from ...viewer import units
from ...viewer.text import safe
from .. import render
from ..commands.mute import short_fingerprint
from . import Cell, Column
from .json_documents import problem_document

_SCREENFUL = 18
_COLUMNS = (
    Column("PROBLEM"),
    Column("SEVERITY", optional=5),
    Column("TYPE", shrinks_to=12),
    Column("WHERE", shrinks_to=14),
    Column("COUNT", right=True, optional=3),
    Column("RUNS", right=True),
    Column("COST", right=True, optional=1),
    Column("FIRST", right=True, optional=4),
    Column("LAST", right=True, optional=2),
    Column("SINCE", shrinks_to=12),
    Column("LATEST", shrinks_to=20, optional=6),
)


def print_problems(store: Reader, problems: list[Problem], limit: int | None, json: bool) -> None:
    if json:
        mutes = store.mutes()
        render.print_json_list(problem_document(each, mutes.get(each.latest.fingerprint)) for each in problems[:limit])
        return
    if not problems:
        render.remark("No finding matches." if store.count_findings() else "No findings.")
        return
    shown = problems[: _SCREENFUL if limit is None else limit]
    if shown:
        render.print_lines(render.table(_COLUMNS, [_row(problem) for problem in shown]))
    total = f"{units.plural(sum(each.count for each in problems), 'finding')}, {units.plural(len(problems), 'problem')}"
    if new := sum(each.new for each in problems):
        total += f", {new:,} NEW in a service's latest version"
    render.remark(f"{total}.")
    if more := len(problems) - len(shown):
        render.remark(f"{units.plural(more, 'more problem')}; --limit shows more.")


def _row(problem: Problem) -> list[Cell]:
    latest, version = problem.latest, safe(problem.first.version)
    style = "dim" if latest.muted else problem.severity
    return [
        short_fingerprint(latest.fingerprint),
        (problem.severity, style),
        (safe(latest.type), style),
        safe("/".join(filter(None, [latest.service, latest.tool]))),
        f"{problem.count:,}",
        f"{problem.runs:,}",
        units.cost(problem.cost_usd, problem.priced_usd, problem.unpriced_calls),
        (_age(problem.first.time_ns), "dim"),
        (_age(latest.time_ns), "dim"),
        ("muted", "dim") if latest.muted else (f"NEW {version}", "bold") if problem.new else version,
        safe(latest.summary),
    ]


def _age(ns: int) -> str:
    seconds = max(time.time_ns() - ns, 0) // 10**9
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds // size}{unit}" if ns else "-"
