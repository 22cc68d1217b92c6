"""`capybara prune`: deletes runs by age, size, user, session or id."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options, store_location
from capybara_collector.cli.options.sizes import parse_size
from capybara_collector.cli.options.times import parse_cutoff
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import state_dir_of
from capybara_collector.receivers.files import capture_folder
from capybara_collector.report import units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.location import is_missing
from capybara_collector.store.retention.prune_command import room_to_prune

if TYPE_CHECKING:
    from capybara_collector.cli.pipelines.deletion import Id, Report

_NO_MATCH_HINT = "An id that `redact` masked cannot be found: name its runs with --session or --run."


def prune(
    ctx: typer.Context,
    older_than: Annotated[
        int | None,
        typer.Option(parser=parse_cutoff, metavar="WHEN", help="Delete runs that ended before: 30d or 2026-03-01."),
    ] = None,
    max_size: Annotated[
        int | None, typer.Option(parser=parse_size, metavar="SIZE", help="Delete the oldest runs to fit: 500MB, 2GiB.")
    ] = None,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Erase the runs in which any span names this user.")
    ] = None,
    session: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Erase the runs in which any span names this session.")
    ] = None,
    run: Annotated[
        list[str] | None, typer.Option("--run", metavar="RUN", help="Erase this run, given by id or id prefix.")
    ] = None,
    captures: Annotated[
        bool, typer.Option("--captures", help="Also delete SDK captures. Used alone: delete all captures, no runs.")
    ] = False,
    config: ConfigOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would be deleted, and stop.")] = False,
    json: JsonOption = False,
) -> None:
    """Permanently delete old runs, or those of a user or session.

    Runs are deleted from the store and from the pipeline's state folder, whether or not the pipeline is running.
    --user, --session and --run can be repeated. They also remove the runs from queues and stop them being stored again;
    with these options, it exits 1 if any erasure is still pending.
    """
    given: list[Id] = [("user", id) for id in user or ()]
    given += [("session", id) for id in session or ()]
    given += [("run", id) for id in run or ()]
    is_bounded = older_than is not None or max_size is not None
    _check(given, is_bounded, older_than, captures)
    document: dict[str, Any] = {"dry_run": dry_run, "runs": 0, "spans": 0}
    report, lines = None, []
    if given or (is_bounded and not (captures and config is None and is_missing(store_location(ctx)))):
        report = _delete(ctx, config, given, older_than or 0, max_size, dry_run)
        document, lines = msgspec.structs.asdict(report), list(_lines(report, is_estimate=max_size is not None))
    if captures:
        document["captures"] = count = capture_folder.prune(older_than, dry_run)
        verb = "Would delete" if dry_run else "Deleted"
        lines.append(f"{verb} {units.plural(count, 'capture')} from {capture_folder.folder()}.")
    if json:
        render.print_json(document)
    else:
        render.print_lines(map(safe, lines))
    if given and report and report.pending:
        raise typer.Exit(1)


def _check(given: "list[Id]", is_bounded: bool, older_than: int | None, captures: bool) -> None:
    if not (given or is_bounded or captures):
        raise CapybaraError("say what to delete: --older-than 30d, --max-size 2GB, --user, --session or --run")
    if given and (is_bounded or captures):
        raise CapybaraError("--user, --session and --run cannot be combined with other limits or --captures")
    if captures and is_bounded and older_than is None:
        raise CapybaraError("--max-size is the store's size. Say which captures to delete with --older-than")
    for kind, id in given:
        if not id or id != id.encode(errors="replace").decode():
            raise CapybaraError(f"--{kind} needs an id, in UTF-8")


def _delete(
    ctx: typer.Context, config: str | None, given: "list[Id]", before: int, size: int | None, dry_run: bool
) -> "Report":
    from capybara_collector.cli.pipelines.configuration import load
    from capybara_collector.cli.pipelines.deletion import Deletion
    from capybara_collector.cli.pipelines.erasure import StateFolder

    plan = load(config, options(ctx)).plan if config else None
    stores = list({store: None for each in plan.pipelines for store in each.stores}) if plan else [store_location(ctx)]
    state = StateFolder(plan.state_dir if plan else state_dir_of(stores[0]), plan)
    if given and state.root.is_dir():  # A pipeline that only forwards has queues and no store.
        stores = [store for store in stores if not is_missing(store)]
    elif not stores:
        raise CapybaraError(f"the configuration {config} has no store")
    deletion = Deletion(stores, state, dry_run)
    with ExitStack() as stack:
        for store in stores:
            stack.enter_context(room_to_prune(store))
        if given:
            deletion.erase(given)
        else:
            deletion.prune(before, size)
    return deletion.report


def _lines(report: "Report", is_estimate: bool) -> Iterator[str]:
    what = f"{units.plural(report.runs, 'run')} with {units.plural(report.spans, 'span')}"
    if report.bytes_after is None:
        yield f"Would delete {'about ' if is_estimate and report.runs else ''}{what}."
    else:
        sizes = f" The store went from {report.bytes_before / 1e6:,.1f} MB to {report.bytes_after / 1e6:,.1f} MB."
        yield f"Deleted {what}.{sizes if report.bytes_before else ''}"
    if report.untimed_runs:
        yield f"An age limit keeps runs that have no times: {report.untimed_runs:,}. --max-size and --run delete them."
    yield from (f"No run matches --{kind} {id}." for each in report.unmatched for kind, id in each.items())
    if any("run" not in each for each in report.unmatched):
        yield _NO_MATCH_HINT
    yield from (f"Still pending: {each}." for each in report.pending)
    yield from (f"Out of reach: {each}." for each in report.out_of_reach)
