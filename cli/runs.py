"""`capybara runs`."""

from enum import StrEnum
from typing import Annotated

import typer
from msgspec.structs import replace

from ..store.reader import Reader, RunFilter, RunRow, read_store
from ..viewer import units
from ..viewer.text import safe
from . import render
from .documents import run_document
from .mute import MutedOption, remark_on_muted
from .options import store_path
from .render import AllOption, Cell, Column, JsonOption, LimitOption
from .when import parse_when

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


class RunStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    OPEN = "open"


def runs(
    ctx: typer.Context,
    finding: Annotated[str | None, typer.Option(metavar="TYPE", help="With a finding of this type, or `any`.")] = None,
    model: Annotated[str | None, typer.Option(metavar="TEXT", help="With this in a model name.")] = None,
    status: Annotated[
        RunStatus | None, typer.Option(case_sensitive=False, help="As the root span says; open until it comes.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="NAME", help="From this receiver, such as otlp.")] = None,
    min_cost: Annotated[float | None, typer.Option(metavar="USD", help="That cost at least this much.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Of this service.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Of this session.")] = None,
    since: Annotated[
        int | None,
        typer.Option(parser=parse_when, metavar="WHEN", help="Active since then: 30m, 7d or 2026-03-01."),
    ] = None,
    muted: MutedOption = False,
    everything: AllOption = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """List the stored runs, newest first."""
    wanted = RunFilter(everything, finding, model, status and status.value, source, service, session, min_cost, since)
    wanted = replace(wanted, hide_muted=not muted)
    with read_store(store_path(ctx)) as store:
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
