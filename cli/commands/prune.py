"""`capybara prune`."""

import re
from typing import Annotated, Any

import typer

from ...pipeline.errors import CapybaraError
from ...pipeline.storage.location import Location, is_missing
from ...receivers.files import capture_folder
from ...store.opening import opened
from ...store.pruning import prune_in_turns
from ...store.retention import forecast
from ...viewer import units
from .. import render
from ..options import JsonOption, store_location
from ..options.times import parse_when
from ..render.progress import show_status

_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?)b?|b)")


def _parse_size(text: str) -> int:
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise typer.BadParameter(f"expected a size such as 500MB or 2GiB, not {text!r}")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def prune(
    ctx: typer.Context,
    older_than: Annotated[
        int | None,
        typer.Option(parser=parse_when, metavar="WHEN", help="Runs that ended before: 30d, or 2026-03-01."),
    ] = None,
    max_size: Annotated[
        int | None, typer.Option(parser=_parse_size, metavar="SIZE", help="The oldest runs, down to: 500MB, 2GiB.")
    ] = None,
    captures: Annotated[
        bool, typer.Option("--captures", help="The Python SDK's captures too. Alone: all of them, and no stored run.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be deleted.")] = False,
    json: JsonOption = False,
) -> None:
    """Delete old runs from the store for good, and free their disk.

    It works beside a running pipeline.
    """
    is_bounded = older_than is not None or max_size is not None
    if not (is_bounded or captures):
        raise CapybaraError("say what to delete: --older-than 30d, --max-size 2GB, or both")
    if captures and is_bounded and older_than is None:
        raise CapybaraError("--max-size is the store's size. Say which captures to delete with --older-than")
    location, report, lines = store_location(ctx), {"dry_run": dry_run, "runs": 0, "spans": 0}, []
    if is_bounded and not (captures and is_missing(location)):
        figures, line = _prune_store(location, older_than, max_size, dry_run)
        report, lines = report | figures, [line]
    if captures:
        report["captures"] = count = capture_folder.prune(older_than, dry_run)
        verb = "Would delete" if dry_run else "Deleted"
        lines.append(f"{verb} {units.plural(count, 'capture')} from {capture_folder.folder()}.")
    if json:
        render.print_json(report)
    else:
        render.print_lines(lines)


def _prune_store(
    location: Location, older_than: int | None, max_size: int | None, dry_run: bool
) -> tuple[dict[str, Any], str]:
    with opened(location) as db:
        tally, before = forecast(db, older_than or 0, max_size), db.bytes_used()
    after, expected = None, tally.runs
    if not dry_run:
        tally, after, is_freed = prune_in_turns(
            location,
            older_than or 0,
            max_size,
            lambda runs: show_status(f"Deleted {runs:,} of about {expected:,} runs"),
        )
        show_status("")
        if not is_freed:
            render.remark("A reader is still using the deleted runs. Run this again afterwards to free their disk.")
    what = f"{units.plural(tally.runs, 'run')} with {units.plural(tally.spans, 'span')}"
    figures = {"runs": tally.runs, "spans": tally.spans, "bytes_before": before, "bytes_after": after}
    if after is None:
        return figures, f"Would delete {'about ' if max_size is not None and tally.runs else ''}{what}."
    return figures, f"Deleted {what}. The store went from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB."
