"""Prints findings as a table or as JSON."""

from functools import cache

from capybara_collector.cli.render import print_json_list, print_lines, remark
from capybara_collector.cli.render.tables import Cell, Column, row_limit, table
from capybara_collector.report import units
from capybara_collector.report.json_documents import finding_document
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.findings import FindingFilter, FindingRow
from capybara_collector.store.reader import Reader

_COLUMNS = (
    Column("RUN"),
    Column("WHEN", optional=2),
    Column("SERVICE", shrinks_to=16, optional=4),
    Column("PROBLEM", optional=5),
    Column("SEVERITY", optional=1),
    Column("TYPE", shrinks_to=20),
    Column("SPAN", shrinks_to=20, optional=3),
    Column("SUMMARY", shrinks_to=72),
)


def print_findings(store: Reader, found: list[FindingRow], limit: int | None, if_none: str) -> None:
    shown = found[: row_limit(limit)]
    _print(store, shown, len(found) - len(shown), if_none)


def list_findings(store: Reader, run: int | None, wanted: FindingFilter, limit: int | None, json: bool) -> None:
    if json:
        print_json_list(map(finding_document, store.findings(run, limit, wanted)))
        return
    found = store.findings(run, row_limit(limit), wanted)
    if_none = "No finding matches." if not found and store.count_findings(run) else "No findings."
    _print(store, found, store.count_findings(run, wanted) - len(found), if_none)


def finding_table(store: Reader, found: list[FindingRow]) -> list[str]:
    short_id = cache(store.short_id)
    rows: list[list[Cell]] = [
        [
            short_id(each.run_key, each.run_own_id, each.trace),
            (units.local_time(each.time_ns), "dim"),
            safe(each.service),
            (units.short_fingerprint(each.fingerprint), "dim"),
            (each.severity, each.severity),
            (safe(each.type), each.severity),
            safe(each.span_name or each.span),
            (f"(muted) {safe(each.summary)}", "dim") if each.muted else safe(each.summary),
        ]
        for each in found
    ]
    return table(_COLUMNS, rows)


def remark_on_muted(hidden: int) -> None:
    if hidden:
        remark(f"{units.plural(hidden, 'muted finding')} hidden; --muted shows them.")


def _print(store: Reader, found: list[FindingRow], more: int, if_none: str) -> None:
    if found:
        print_lines(finding_table(store, found))
    if more:
        remark(f"{units.plural(more, 'more finding')}; --limit shows more, and --group ranks them.")
    elif not found:
        remark(if_none)
