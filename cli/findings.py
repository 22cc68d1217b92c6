"""`capybara findings`."""

import sys
import time
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, NoReturn, cast

import typer
from msgspec.structs import replace

from ..pipeline.errors import CapybaraError
from ..pipeline.model import Severity
from ..store.findings import FindingFilter, FindingRow
from ..store.reader import Reader, read_store
from ..viewer import units
from ..viewer.text import safe
from . import render
from .documents import finding_document
from .mute import MutedOption, remark_on_muted, short_fingerprint
from .options import store_path
from .problems import print_problems
from .render import AllOption, Cell, Column, JsonOption, LimitOption
from .when import parse_when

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
_POLL_SECONDS = 0.3
_BACKLOG = 10


class Level(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"


def findings(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Only this run's: its id, the start of it, or `latest`.")
    ] = None,
    group: Annotated[bool, typer.Option("--group", help="One row for each problem, the most pressing first.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing new ones; with --json, one on each line.")
    ] = False,
    since: Annotated[
        int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Since then: 30m, 7d or 2026-03-01.")
    ] = None,
    kind: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Of this type, such as loop.")] = None,
    service: Annotated[str | None, typer.Option(metavar="NAME", help="Of this service.")] = None,
    severity: Annotated[Level | None, typer.Option(case_sensitive=False, help="This severe, or worse.")] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Of this problem, even if it is muted.")
    ] = None,
    muted: MutedOption = False,
    everything: AllOption = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """List what the detectors found, newest first, or rank it by problem."""
    if group and follow:
        raise CapybaraError("--group and --follow do not go together")
    path = store_path(ctx)
    with read_store(path) as store:
        key = None if run is None else store.resolve(run, everything).key
        problem = None if fingerprint is None else store.fingerprint(fingerprint)
        least = cast(Severity | None, severity and severity.value)
        wanted = FindingFilter(None if muted or problem else False, least, kind, service, problem, since)
        if group:
            print_problems(store, store.problems(key, wanted), limit, json)
        elif not follow:
            _list(store, key, wanted, limit, json)
        if wanted.muted is False and store.mutes():
            remark_on_muted(store.count_findings(key, replace(wanted, muted=True)))
    if follow:
        _follow(path, key, wanted, _BACKLOG if limit is None and since is None else limit, json)


def _list(store: Reader, run: int | None, wanted: FindingFilter, limit: int | None, json: bool) -> None:
    if json:
        render.print_json_list(map(finding_document, store.findings(run, limit, wanted)))
        return
    found = store.findings(run, render.TABLE_ROWS if limit is None else limit, wanted)
    if found:
        render.print_lines(_table(store, found))
    if more := store.count_findings(run, wanted) - len(found):
        render.remark(f"{units.plural(more, 'more finding')}; --limit shows more, and --group ranks them.")
    elif not found:
        render.remark("No finding matches." if store.count_findings(run) else "No findings.")


def _follow(path: Path, run: int | None, wanted: FindingFilter, backlog: int | None, json: bool) -> NoReturn:
    """In the order that they are stored, so that one about an old run is not missed."""
    seen: tuple[str, int] | None = None
    titled = False
    while True:
        with read_store(path) as store:
            if seen is None:
                found = store.findings(run, backlog, wanted)
            else:
                after = seen[1] if seen[0] == store.store_id else 0
                found = store.findings(run, None, replace(wanted, arrived_after=after))
            seen = store.store_id, store.last_arrival()
            found.reverse()
            lines = _table(store, found)[titled:] if found and not json else []
        # With the store closed: a slow reader of our output must not hold back its checkpoints.
        for finding in found if json else ():
            render.print_json([render.to_json(finding_document(finding))])
        render.print_lines(lines)
        titled = titled or bool(lines)
        sys.stdout.flush()
        time.sleep(_POLL_SECONDS)


def _table(store: Reader, found: list[FindingRow]) -> list[str]:
    short_id = cache(store.short_id)
    rows: list[list[Cell]] = [
        [
            short_id(each.run_key, each.run_own_id, each.trace),
            (units.local_time(each.time_ns), "dim"),
            safe(each.service),
            (short_fingerprint(each.fingerprint), "dim"),
            (each.severity, each.severity),
            (safe(each.type), each.severity),
            safe(each.span_name or each.span),
            (f"(muted) {safe(each.summary)}", "dim") if each.muted else safe(each.summary),
        ]
        for each in found
    ]
    return render.table(_COLUMNS, rows)
