"""`capybara runs`."""

import typer
from msgspec.structs import replace

from ...store.reader import Reader, RunFilter, RunRow, read_store
from ...viewer import units
from ...viewer.text import safe
from .. import render
from ..options import run_filter as filters
from ..options import store_location
from ..render import AllOption, Cell, Column, JsonOption, LimitOption
from ..render.json_documents import run_document
from .mute import MutedOption, remark_on_muted

_COLUMNS = (
    Column("RUN"),
    Column("STARTED"),
    Column("SERVICE", shrinks_to=16, optional=4),
    Column("MODEL", shrinks_to=20, optional=5),
    Column("TOOK", right=True, optional=1),
    Column("LLM", right=True, optional=3),
    Column("TOOLS", right=True, optional=3),
    Column("TOKENS", right=True, optional=2),
    Column("COST", right=True),
    Column("FINDINGS", shrinks_to=16),
    Column("LABEL", shrinks_to=28),
)


def runs(
    ctx: typer.Context,
    finding: filters.Finding = None,
    model: filters.Model = None,
    status: filters.Status = None,
    source: filters.Source = None,
    min_cost: filters.MinCost = None,
    service: filters.Service = None,
    service_version: filters.ServiceVersion = None,
    session: filters.Session = None,
    user: filters.User = None,
    since: filters.Since = None,
    until: filters.Until = None,
    muted: MutedOption = False,
    everything: AllOption = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """List the stored runs, newest first."""
    wanted = RunFilter(everything, finding, model, status and status.value, source, service, session, min_cost, since)
    wanted = replace(wanted, hide_muted=not muted, until_ns=until, version=service_version, user=user)
    with read_store(store_location(ctx)) as store:
        found = store.runs(wanted, render.TABLE_ROWS if limit is None and not json else limit)
        if json:
            render.print_json_list(map(run_document, found))
        else:
            _print_table(store, wanted, found)
        remark_on_muted(sum(run.muted_findings for run in found))
        if finding and not muted and store.mutes():
            hidden = store.count_runs(replace(wanted, hide_muted=False)) - store.count_runs(wanted)
            if hidden:
                render.remark(f"{units.plural(hidden, 'run')} hidden by mutes; --muted shows them.")


def _print_table(store: Reader, wanted: RunFilter, found: list[RunRow]) -> None:
    if found:
        render.print_lines(render.table(_COLUMNS, [_row(store, run) for run in found]))
    if more := store.count_runs(wanted) - len(found):
        render.remark(f"{units.plural(more, 'more run')}; --limit shows more.")
    elif not found:
        render.remark(_why_none(store, wanted))


def _row(store: Reader, run: RunRow) -> list[Cell]:
    label = safe(run.label)
    return [
        store.short_id(run.key, run.own_id, run.trace),
        (units.local_time(run.start_ns), "dim"),
        safe(run.service),
        safe(run.model),
        units.duration(run.end_ns - run.start_ns),
        str(run.llm_calls),
        str(run.tool_calls),
        units.amount(run.tokens_in + run.tokens_out),
        units.cost(run.cost_usd, run.priced_usd, run.unpriced_calls),
        (safe(", ".join(run.findings)), "warning"),
        (f"x {label}", "error") if run.status == "error" else label,
    ]


def _why_none(store: Reader, wanted: RunFilter) -> str:
    if store.count_runs(RunFilter(wanted.everything)):
        return "No run matches."
    if others := store.count_runs(RunFilter(everything=True)):
        return f"No agent runs yet; --all shows {units.plural(others, 'other trace')}."
    return "No runs yet."
