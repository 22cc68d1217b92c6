"""`capybara findings`."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Annotated, NoReturn, cast

import typer
from msgspec.structs import replace

from ...analysis.catalogue import DESCRIPTIONS
from ...debugger.gate import ANY, check_types
from ...pipeline.errors import CapybaraError
from ...pipeline.location import Location
from ...pipeline.model import Severity
from ...store.findings import FindingFilter, FindingRow
from ...store.live import LiveStore
from ...store.reader import Reader, read_store
from ...viewer import units
from ...viewer.text import safe
from .. import render
from ..options import ConfigOption, options, store_location
from ..options.gate import (
    STDOUT,
    BaselineOption,
    FailOnOption,
    WriteBaselineOption,
    accept,
    announce,
    gate_of,
    raised_by,
    write_sarif,
)
from ..options.named_run import run_or_all
from ..options.times import parse_when
from ..render import AllOption, Cell, Column, JsonOption, LimitOption
from ..render.json_documents import finding_document
from ..render.problem_table import print_problems
from .mute import MutedOption, remark_on_muted, short_fingerprint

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
    fail_on: FailOnOption = None,
    baseline: BaselineOption = None,
    write_baseline: WriteBaselineOption = None,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print SARIF, for GitHub's code scanning.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the SARIF there.")
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """List what the detectors found, newest first, or rank it by problem.

    With --fail-on it is a gate: exit status 1 is a finding of those types, and 2 any error, such as no runs to judge.
    """
    gate = gate_of(fail_on, baseline, write_baseline)
    gated = bool(fail_on or baseline or write_baseline or sarif)
    _refuse_together({"--group": group, "--follow": follow, "--sarif": sarif})
    _refuse_together({"--follow": follow, "a gate or baseline": gated})
    _refuse_together({"--sarif": sarif, "--limit": limit is not None})
    _refuse_together({"--json": json, "--sarif without -o": sarif and not output})
    if output and not sarif:
        raise CapybaraError("-o names the file for --sarif")
    location = _store_of(ctx, config) if config else store_location(ctx)
    with _opened(ctx, location, run, everything, store_only=follow or bool(config)) as (store, key):
        if fail_on or kind:
            _check_types(ctx, config, store, gate.fail_on.union([kind.lower()] if kind else []))
        problem = None if fingerprint is None else store.fingerprint(fingerprint)
        least = cast(Severity | None, severity and severity.value)
        wanted = FindingFilter(None if muted or problem else False, least, kind, service, problem, since)
        result = gate.apply(store, None if key is None else [key], wanted) if gated else None
        if result and not result.runs and (fail_on or write_baseline):
            raise CapybaraError(f"there are no agent runs to judge in {location}, or none that the filters let through")
        if result and sarif:
            write_sarif(store, result.findings, output or STDOUT)
        if group:
            accepted = {each.fingerprint for each in result.accepted} if result else ()
            problems = [each for each in store.problems(key, wanted) if each.latest.fingerprint not in accepted]
            print_problems(store, problems, limit, json)
        elif result and json:
            render.print_json_list(map(finding_document, result.findings[:limit]))
        elif result:
            if output or not sarif:
                failing = set(map(id, result.failing))  # first, so that a long table does not leave them out
                ranked = sorted(result.findings, key=lambda each: id(each) not in failing)
                print_findings(store, ranked, limit, "No new findings." if baseline else "No findings.")
        elif not follow:
            _list(store, key, wanted, limit, json)
        if wanted.muted is False and store.mutes():
            remark_on_muted(store.count_findings(key, replace(wanted, muted=True)))
    if follow:
        _follow(location, key, wanted, _BACKLOG if limit is None and since is None else limit, json)
    if result:
        announce(gate, result)
        if write_baseline:
            accept(result.findings, write_baseline)
        if result.failing:
            raise typer.Exit(1)


def print_findings(store: Reader, found: list[FindingRow], limit: int | None, if_none: str) -> None:
    shown = found[: render.TABLE_ROWS if limit is None else limit]
    _print(store, shown, len(found) - len(shown), if_none)


@contextmanager
def _opened(
    ctx: typer.Context, location: Location, run: str | None, everything: bool, store_only: bool
) -> Iterator[tuple[Reader, int | None]]:
    if store_only:
        with read_store(location) as store:
            yield store, None if run is None else store.resolve(run, everything).key
    else:
        with run_or_all(ctx, run, everything) as found:
            yield found


def _refuse_together(given: dict[str, bool]) -> None:
    if len(names := [name for name, is_given in given.items() if is_given]) > 1:
        raise CapybaraError(f"{names[0]} and {names[1]} do not go together")


def _store_of(ctx: typer.Context, config: str) -> Location:
    from ..pipelines.configuration import load

    pipelines = load(config, options(ctx)).plan.pipelines
    return next((store for pipeline in pipelines for store in pipeline.stores), store_location(ctx))


def _check_types(ctx: typer.Context, config: str | None, store: Reader, names: frozenset[str]) -> None:
    """Detectors are slow to load, so they are asked only about a name that is not built in."""
    if names.difference(DESCRIPTIONS, [ANY]):
        from ..pipelines.configuration import load

        stored = (problem.latest.type for problem in store.problems())
        check_types(names, {*DESCRIPTIONS, *stored, *raised_by(load(config, options(ctx)).plan)})


def _list(store: Reader, run: int | None, wanted: FindingFilter, limit: int | None, json: bool) -> None:
    if json:
        render.print_json_list(map(finding_document, store.findings(run, limit, wanted)))
        return
    found = store.findings(run, render.TABLE_ROWS if limit is None else limit, wanted)
    if_none = "No finding matches." if not found and store.count_findings(run) else "No findings."
    _print(store, found, store.count_findings(run, wanted) - len(found), if_none)


def _print(store: Reader, found: list[FindingRow], more: int, if_none: str) -> None:
    if found:
        render.print_lines(_table(store, found))
    if more:
        render.remark(f"{units.plural(more, 'more finding')}; --limit shows more, and --group ranks them.")
    elif not found:
        render.remark(if_none)


def _follow(location: Location, run: int | None, wanted: FindingFilter, backlog: int | None, json: bool) -> NoReturn:
    """In the order that they are stored, so that one about an old run is not missed."""
    seen: tuple[str, int] | None = None
    live, titled, complaint = LiveStore(location), False, ""
    while True:
        found, lines = [], []
        try:
            with live.view() as store:
                if seen is None:
                    arrived = store.findings(run, backlog, wanted)
                else:
                    after = seen[1] if seen[0] == store.store_id else 0
                    arrived = store.findings(run, None, replace(wanted, arrived_after=after))
                arrived.reverse()
                table = _table(store, arrived)[titled:] if arrived and not json else []
                found, lines, seen, complaint = arrived, table, (store.store_id, store.last_arrival()), ""
        except CapybaraError as error:
            if complaint != (complaint := str(error)):
                render.remark(f"{safe(complaint)}; still following")
        # Outside the view: a slow reader of our output must not hold back its checkpoints.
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
