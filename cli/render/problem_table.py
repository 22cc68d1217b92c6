"""Prints findings grouped by problem, for `findings --group`."""

from capybara_collector.cli.render import print_json_list, print_lines, remark
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.report import units
from capybara_collector.report.json_documents import problem_document
from capybara_collector.report.safe_text import safe
from capybara_collector.store.mutes import mute_of
from capybara_collector.store.queries.problems import Problem
from capybara_collector.store.reader import Reader

_SCREENFUL = 18
_COLUMNS = (
    Column("PROBLEM"),
    Column("SEVERITY", optional=5),
    Column("TYPE", shrinks_to=12),
    Column("WHERE", shrinks_to=14),
    Column("COUNT", right=True, optional=3),
    Column("RUNS", right=True),
    Column("SHARE", right=True, optional=1),
    Column("WASTED", right=True, optional=1),
    Column("FIRST", right=True, optional=4),
    Column("LAST", right=True, optional=2),
    Column("SINCE", shrinks_to=12),
    Column("LATEST", shrinks_to=20, optional=6),
)


def print_problems(store: Reader, problems: list[Problem], limit: int | None, json: bool) -> None:
    if json:
        mutes = store.mutes()
        print_json_list(problem_document(each, mute_of(mutes, each.latest)) for each in problems[:limit])
        return
    if not problems:
        remark("No finding matches." if store.count_findings() else "No findings.")
        return
    shown = problems[: _SCREENFUL if limit is None else limit]
    if shown:
        print_lines(table(_COLUMNS, [_row(problem) for problem in shown]))
    total = f"{units.plural(sum(each.count for each in problems), 'finding')}, {units.plural(len(problems), 'problem')}"
    if new := sum(each.new for each in problems):
        total += f", {new:,} NEW in a service's latest version"
    remark(f"{total}.")
    if more := len(problems) - len(shown):
        remark(f"{units.plural(more, 'more problem')}; --limit shows more.")


def _row(problem: Problem) -> list[Cell]:
    latest, version = problem.latest, safe(problem.first.version)
    style = "dim" if latest.muted else problem.severity
    return [
        units.short_fingerprint(latest.fingerprint),
        (problem.severity, style),
        (safe(latest.type), style),
        safe("/".join(filter(None, [latest.service, latest.tool]))),
        f"{problem.count:,}",
        f"{problem.runs:,}",
        units.share(problem.share),
        units.waste(problem.wasted_usd),
        (units.age(problem.first.time_ns), "dim"),
        (units.age(latest.time_ns), "dim"),
        ("muted", "dim") if latest.muted else (f"NEW {version}", "bold") if problem.new else version,
        safe(latest.summary),
    ]
