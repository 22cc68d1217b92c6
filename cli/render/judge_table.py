"""Prints a model judge's results."""

from collections import Counter

from capybara_collector.cli.render import print_lines, remark
from capybara_collector.cli.render.tables import Cell, Column, table
from capybara_collector.debugger.judges import JudgeReport
from capybara_collector.debugger.judges.agreement import Agreement
from capybara_collector.report.safe_text import safe
from capybara_collector.report.units import plural, share

_EXAMPLES = 3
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
    parts = [f"{counts['pass']:,} passed", f"{counts['fail']:,} {report.type or 'failed'}"]
    others = {
        "with no verdict": counts["error"],
        "from the cache": sum(each.cached for each in report.results),
        "with nothing to judge": report.not_applicable,
    }
    parts += [f"{count:,} {what}" for what, count in others.items() if count]
    print_lines([*(table(_COLUMNS, rows) if rows else ()), f"{', '.join(parts)}."])


def print_judge_feed(report: JudgeReport) -> None:
    """Print a line for each result, passes too."""
    print_lines(safe(f"{each.run}  {each.verdict:5}  {each.tool} {each.reason}", 600) for each in report.results)


def print_agreement(name: str, found: Agreement | None) -> None:
    if not found:
        remark(f"To measure this judge against people, score some of these runs: capybara score RUN {safe(name)}=yes")
        return
    kappa = "" if found.kappa is None else f", kappa {found.kappa:.2f}"
    lines = [f"Agreement with people: {found.agreed:,} of {plural(found.runs, 'run')} ({share(found.rate)}{kappa})."]
    if found.pass_from != 0.5:
        lines.append(f"Their scores of {found.pass_from:g} and over count as passes.")
    if found.disagreements:
        lines.append(
            f"It passed {found.only_judge_passed:,} that they failed, and failed {found.only_judge_failed:,} that they "
            f"passed. See {', '.join(map(safe, found.disagreements[:_EXAMPLES]))}"
        )
    print_lines(lines)
