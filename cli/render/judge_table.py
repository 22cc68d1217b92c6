"""Prints a model judge's results."""

from collections import Counter

from capybara_collector.cli.render import print_lines
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.debugger.judges import JudgeReport
from capybara_collector.report.safe_text import safe

_COLUMNS = (
    Column("RUN"),
    Column("SPAN", optional=1),
    Column("TOOL", shrinks_to=16),
    Column("VERDICT"),
    Column("REASON", shrinks_to=40),
)


def print_judge_results(report: JudgeReport, short_ids: dict[str, str]) -> None:
    styles = {"fail": "note", "error": "error"}
    rows: list[list[Cell]] = [
        [short_ids[each.run], safe(each.span), safe(each.tool), (each.verdict, styles[each.verdict]), safe(each.reason)]
        for each in report.results
        if each.verdict != "pass"
    ]
    counts = Counter(each.verdict for each in report.results)
    parts = [f"{counts['pass']:,} passed", f"{counts['fail']:,} {report.type}"]
    others = {
        "with no verdict": counts["error"],
        "from the cache": sum(each.cached for each in report.results),
        "with nothing to judge": report.not_applicable,
    }
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    print_lines([*(table(_COLUMNS, rows) if rows else ()), f"{', '.join(parts)}."])
