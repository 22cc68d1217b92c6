"""Prints the list of runs as a table or as JSON."""

from msgspec.structs import replace

from capybara_collector.cli.render import print_json_list, print_lines, remark
from capybara_collector.cli.render.finding_table import remark_on_muted
from capybara_collector.cli.render.tables import Cell, Column, row_limit, table
from capybara_collector.report import labels, units
from capybara_collector.report.json_documents import run_document
from capybara_collector.report.no_runs import no_match, why_none
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.keys import why_empty
from capybara_collector.store.reader import Reader, RunFilter, RunRow

_COLUMNS = (
    Column("RUN"),
    Column("STARTED"),
    Column("SERVICE", shrinks_to=16, optional=4),
    Column("ENV", shrinks_to=10, optional=6),
    Column("MODEL", shrinks_to=20, optional=5),
    Column("TOOK", right=True, optional=1),
    Column("LLM", right=True, optional=3),
    Column("TOOLS", right=True, optional=3),
    Column("TOKENS", right=True, optional=2),
    Column("COST", right=True),
    Column("SCORES", shrinks_to=12, optional=1),
    Column("FINDINGS", shrinks_to=16),
    Column("LABEL", shrinks_to=28),
)


def print_runs(
    store: Reader, wanted: RunFilter, limit: int | None, json: bool, sort: str = "start", ascending: bool = False
) -> None:
    found = store.runs(wanted, row_limit(limit, json), 0, sort, ascending)
    if json:
        print_json_list(map(run_document, found))
        if not found and (wanted.where or wanted.scores) and why_empty(store, wanted):
            remark(no_match(store, wanted))
    else:
        _print_table(store, wanted, found)
    remark_on_muted(sum(run.muted_findings for run in found))
    if wanted.finding and wanted.hide_muted and store.mutes():
        hidden = store.count_runs(replace(wanted, hide_muted=False)) - store.count_runs(wanted)
        if hidden:
            remark(f"{units.plural(hidden, 'run')} hidden by mutes; --muted shows them.")


def _print_table(store: Reader, wanted: RunFilter, found: list[RunRow]) -> None:
    if found:
        print_lines(table(_COLUMNS, [_row(store, run) for run in found]))
    if more := store.count_runs(wanted) - len(found):
        remark(f"{units.plural(more, 'more run')}; --limit shows more.")
    elif not found:
        remark(why_none(store, wanted))


def _row(store: Reader, run: RunRow) -> list[Cell]:
    label = "(replay) " * bool(run.replay_of) + safe(run.label)
    return [
        store.short_id_of(run),
        (units.local_time(run.start_ns), "dim"),
        safe(run.service),
        safe(run.environment),
        safe(run.model),
        units.duration(run.end_ns - run.start_ns),
        str(run.llm_calls),
        str(run.tool_calls),
        units.tokens(run, run.tokens_in + run.tokens_out),
        units.cost(run),
        labels.scores(run),
        (safe(", ".join(run.findings)), "warning"),
        (f"x {label}", "error") if run.status == "error" else label,
    ]
