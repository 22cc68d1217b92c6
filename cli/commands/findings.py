"""`capybara findings`: lists, groups, follows and gates findings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from capybara_collector.analysis.catalogue import DESCRIPTIONS
from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, LimitOption, options, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.gate import (
    AllowUnjudgedOption,
    BaselineOption,
    FailOnOption,
    WriteBaselineOption,
    gate_of,
)
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.named_run import OptionalRun, run_or_all
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.cli.render.finding_feed import follow_findings
from capybara_collector.cli.render.finding_table import list_findings, print_findings, remark_on_muted
from capybara_collector.cli.render.gate_report import STDOUT, announce_verdict, write_baseline_of, write_sarif
from capybara_collector.cli.render.problem_table import print_problems
from capybara_collector.debugger.blind_spots import ANY, BlindSpot
from capybara_collector.debugger.gate import Gate, check_types, gated_runs
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Severity
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.json_documents import finding_document
from capybara_collector.report.safe_text import safe
from capybara_collector.store.mutes import finding_scopes
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.keys import why_empty
from capybara_collector.store.queries.run_ids import LATEST
from capybara_collector.store.reader import Reader, RunFilter, read_store
from capybara_collector.store.redaction import is_fed_by_pipeline

_BACKLOG = 10


@with_csv
@option_group("runs", run_filter)
def findings(
    ctx: typer.Context,
    run: OptionalRun = None,
    *,
    group: Annotated[bool, typer.Option("--group", help="Show one row per problem, most urgent first.")] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing new findings (with --json, one per line).")
    ] = False,
    kind: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only this type, such as loop.")] = None,
    severity: Annotated[Severity | None, typer.Option(case_sensitive=False, help="The minimum severity.")] = None,
    fingerprint: Annotated[
        str | None, typer.Option(metavar="PREFIX", help="Only this problem's findings, even if it is muted.")
    ] = None,
    runs: RunFilter,
    limit: LimitOption = None,
    fail_on: FailOnOption = None,
    baseline: BaselineOption = None,
    write_baseline: WriteBaselineOption = None,
    allow_unjudged: AllowUnjudgedOption = False,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print SARIF, for GitHub's code scanning.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the SARIF to FILE instead of stdout.")
    ] = None,
    config: ConfigOption = None,
    json: JsonOption = False,
) -> None:
    """List the detectors' findings, newest first or grouped by problem.

    With --fail-on it is a CI gate. Exits 1 if there is a finding of those types, and 2 on any error, including when
    there are no runs to check, or one could not be judged.
    """
    gate = gate_of(fail_on, baseline, write_baseline, allow_unjudged)
    gated = bool(fail_on or baseline or write_baseline or sarif)
    _refuse_together({"--group": group, "--follow": follow, "--sarif": sarif})
    _refuse_together({"--follow": follow, "--csv": render.AS_CSV.get()})
    _refuse_together({"--follow": follow, "a gate or baseline": gated})
    _refuse_together({"--sarif": sarif, "--limit": limit is not None})
    _refuse_together({"--json": json, "--sarif without -o": sarif and not output})
    if output and not sarif:
        raise CapybaraError("-o names the file for --sarif")
    location = _store_of(ctx, config) if config else store_location(ctx)
    opened = partial(_opened, ctx, location, everything=runs.everything, store_only=follow or bool(config))
    # The service and the time are each finding's own, which may not be those of its run.
    among = replace(runs, everything=True, service=None, since_ns=None)
    wanted = FindingFilter(None, severity, kind, runs.service, None, runs.since_ns, runs=among)
    pending: list[BlindSpot] = []
    if fail_on:
        with opened(run) as (store, key):
            pending = _pending(ctx, config, store, key, gate, wanted)
            if run == LATEST and key is not None and store.location == location:
                run = store.run(key).trace  # A newer one may have come meanwhile.
    with opened(run) as (store, key):
        if fail_on or kind:
            _check_types(ctx, config, store, gate.fail_on.union([kind.lower()] if kind else []))
        problem = None if fingerprint is None else store.fingerprint(fingerprint)
        muted = False if runs.hide_muted and not problem else None
        wanted = replace(wanted, muted=muted, fingerprint=problem)
        if among.is_selective and (reason := why_empty(store, among)):
            render.remark(safe(f"No run matches: {reason}", 4000))
        result = gate.apply(store, None if key is None else [key], wanted) if gated else None
        if result and not result.runs and (fail_on or write_baseline):
            raise CapybaraError(f"there are no agent runs to judge in {location}, or none match the filters")
        if result and sarif:
            write_sarif(store, result.findings, output or STDOUT)
        if group:
            from capybara_collector.store.aggregate.problems import problems

            accepted = {each.fingerprint for each in result.accepted} if result else ()
            found = [each for each in problems(store, key, wanted) if each.latest.fingerprint not in accepted]
            print_problems(store, found, limit, json)
        elif result and json:
            render.print_json_list(map(finding_document, result.findings[:limit]))
        elif result:
            if output or not sarif:
                failing = set(map(id, result.failing))  # first, so that a long table does not leave them out
                ranked = sorted(result.findings, key=lambda each: id(each) not in failing)
                print_findings(store, ranked, limit, "No new findings." if baseline else "No findings.")
        elif not follow:
            list_findings(store, key, wanted, limit, json)
        if wanted.muted is False and store.mutes():
            remark_on_muted(store.count_findings(key, replace(wanted, muted=True)))
    if follow:
        follow_findings(location, key, wanted, _BACKLOG if limit is None and runs.since_ns is None else limit, json)
    if result:
        result.unjudged += pending
        announce_verdict(gate, result)
        if write_baseline:
            write_baseline_of(result.findings, write_baseline)
        if result.failing:
            raise typer.Exit(1)
        if not gate.accepts(result.unjudged):
            raise typer.Exit(2)


def _pending(
    ctx: typer.Context, config: str | None, store: Reader, key: int | None, gate: Gate, wanted: FindingFilter
) -> list[BlindSpot]:
    """Wait for a pipeline to evaluate the gate's runs, and return those that it has not."""
    if not is_fed_by_pipeline(store.db):
        return []
    from capybara_collector.cli.pipelines.configuration import load
    from capybara_collector.cli.pipelines.pending import wait_for_evaluation

    rows = gated_runs(store, None if key is None else [key], wanted)
    return wait_for_evaluation(store, rows, gate, load(config, options(ctx)).plan)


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
        raise CapybaraError(f"{names[0]} and {names[1]} cannot be used together")


def _store_of(ctx: typer.Context, config: str) -> Location:
    from capybara_collector.cli.pipelines.configuration import load, store_of

    return store_of(load(config, options(ctx)).plan, options(ctx))


def _check_types(ctx: typer.Context, config: str | None, store: Reader, names: frozenset[str]) -> None:
    """Reject unknown finding types. Detectors are slow to load, so they are loaded only for a type not built in."""
    if names.difference(DESCRIPTIONS, [ANY]):
        from capybara_collector.cli.pipelines.configuration import load
        from capybara_collector.cli.pipelines.judging import raised_by

        stored = (scope.type for scope in finding_scopes(store.db))
        check_types(names, {*DESCRIPTIONS, *stored, *raised_by(load(config, options(ctx)).plan)})
