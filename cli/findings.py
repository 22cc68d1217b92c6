"""`capybara findings`."""

from functools import cache
from typing import Annotated

import typer

from ..store.reader import read_store
from . import render, units
from .documents import finding_document
from .options import store_path
from .render import AllOption, Cell, Column, JsonOption, LimitOption, safe

_COLUMNS = (
    Column("RUN"),
    Column("WHEN", optional=2),
    Column("SERVICE", shrinks_to=16, optional=4),
    Column("SEVERITY", optional=1),
    Column("TYPE", shrinks_to=20),
    Column("SPAN", shrinks_to=20, optional=3),
    Column("SUMMARY", shrinks_to=72),
)


def findings(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Only this run's: its id, the start of it, or `latest`.")
    ] = None,
    everything: AllOption = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """List what the detectors found, newest first."""
    with read_store(store_path(ctx)) as store:
        key = None if run is None else store.resolve(run, everything).key
        if json:
            render.print_json_list(map(finding_document, store.findings(key, limit)))
            return
        found = store.findings(key, render.TABLE_ROWS if limit is None else limit)
        short_id = cache(store.short_id)
        rows: list[list[Cell]] = [
            [
                short_id(each.run_key, each.run_own_id, each.trace),
                (units.local_time(each.time_ns), "dim"),
                safe(each.service),
                (each.severity, each.severity),
                (safe(each.type), each.severity),
                safe(each.span_name or each.span),
                safe(each.summary),
            ]
            for each in found
        ]
        if rows:
            render.print_lines(render.table(_COLUMNS, rows))
        if more := store.count_findings(key) - len(found):
            render.remark(f"{units.plural(more, 'more finding')}; --limit shows more.")
        elif not found:
            render.remark("No findings.")
