"""`capybara resend`: lists and requeues the batches in exporters' dead-letter queues."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import ConfigOption, JsonOption, options, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.render.tables import Column, table
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.sending.dead_letter import DeadLetter, dead_letter_folders, list_dead_letters, requeue
from capybara_collector.pipeline.storage.location import state_dir_of
from capybara_collector.pipeline.storage.state import check_version
from capybara_collector.report import units
from capybara_collector.report.safe_text import safe

_COLUMNS = (
    Column("EXPORTER"),
    Column("DATA"),
    Column("BATCHES", right=True),
    Column("ITEMS", right=True),
    Column("OLDEST"),
    Column("NEWEST"),
)


@with_csv
def resend(
    ctx: typer.Context,
    exporter: Annotated[str | None, typer.Argument(help="An exporter's id. Default: all.")] = None,
    config: ConfigOption = None,
    list_only: Annotated[bool, typer.Option("--list", "--dry-run", help="List the batches; do not retry.")] = False,
    json: JsonOption = False,
) -> None:
    """Retry the batches in an exporter's dead-letter queue.

    These are batches that the destination refused. They go back in the exporter's queue: a running pipeline sends them
    within a second, and a stopped one when it next starts.
    """
    roots = _queue_dirs(ctx, config)
    for root in roots:
        check_version(root)
    if not any(root.is_dir() for root in roots):
        raise CapybaraError(f"there is no state folder at {roots[0]}. Name the pipeline's file with -c.")
    if exporter and exporter not in {_exporter(each) for root in roots for each in root.glob("exporter.*")}:
        raise CapybaraError(f"no exporter {exporter!r} has a queue. `capybara resend --list` shows the dead letters.")
    found = [
        (_exporter(folder.parent), folder.stem, letters)
        for root in roots
        for folder in dead_letter_folders(root)
        if exporter in (None, _exporter(folder.parent))
        and (letters := (list_dead_letters if list_only else requeue)(folder))
    ]
    if json:
        render.print_json_list(_document(*each) | {"put_back": not list_only} for each in found)
    elif not found:
        render.remark("The dead-letter queues are empty.")
    else:
        render.print_lines(table(_COLUMNS, [_row(*each) for each in found]))
        render.remark("`capybara resend` retries these." if list_only else "These are back in the queue.")


def _queue_dirs(ctx: typer.Context, config: str | None) -> list[Path]:
    if config is None:
        return [state_dir_of(store_location(ctx))]
    from capybara_collector.cli.pipelines.configuration import load

    return load(config, options(ctx)).plan.queue_dirs


def _exporter(folder: Path) -> str:
    return unquote(folder.name).removeprefix("exporter.")


def _document(exporter: str, data_type: str, letters: list[DeadLetter]) -> dict[str, Any]:
    return {
        "exporter": exporter,
        "data_type": data_type,
        "batches": len(letters),
        "items": sum(letter.items for letter in letters),
        "bytes": sum(letter.bytes for letter in letters),
        "oldest": units.iso_time(letters[0].time),
        "newest": units.iso_time(letters[-1].time),
    }


def _row(exporter: str, data_type: str, letters: list[DeadLetter]) -> list[str]:
    counts = f"{len(letters):,}", f"{sum(letter.items for letter in letters):,}"
    times = units.local_time(letters[0].time), units.local_time(letters[-1].time)
    return [safe(exporter), safe(data_type), *counts, *times]
