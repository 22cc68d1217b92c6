"""`capybara search`: full-text search over runs' messages."""

from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption, LimitOption, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.cli.render.tables import Cell, Column, row_limit, table
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import units
from capybara_collector.report.json_documents import run_document
from capybara_collector.report.no_runs import no_match
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries import browsing
from capybara_collector.store.queries.search import Hit
from capybara_collector.store.reader import Reader, RunFilter, RunRow, read_store
from capybara_collector.store.schema.words import words_of

_COLUMNS = (
    Column("RUN"),
    Column("STARTED"),
    Column("SERVICE", shrinks_to=16, optional=1),
    Column("FINDINGS", shrinks_to=16),
    Column("LABEL", shrinks_to=28),
)


@with_csv
@option_group("wanted", run_filter)
def search(
    ctx: typer.Context,
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="A phrase. Its last word may be a prefix.")],
    wanted: RunFilter,
    thorough: Annotated[bool, typer.Option("--thorough", help="Search with no time limit, as --json does.")] = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """Find runs whose messages contain a phrase."""
    if not words_of(phrase := " ".join(text)):
        raise CapybaraError("the text has no letters or digits to search for")
    timeout = None if json or thorough else browsing.SEARCH_TIMEOUT
    with read_store(store_location(ctx)) as store:
        found = browsing.find_phrase(store, phrase, wanted, row_limit(limit, json), timeout)
        if json:
            render.print_json_list(
                run_document(run) | {"role": hit.role, "excerpt": hit.excerpt} for run, hit in found.matches
            )
        else:
            _print_found(store, wanted, found)
        if browsing.lacks_content(store):
            render.remark("Some runs were stored without their content, and cannot be found by it.")


def _print_found(store: Reader, wanted: RunFilter, found: browsing.Found) -> None:
    if found.matches:
        titles, *lines = table(_COLUMNS, [_row(store, run) for run, _ in found.matches])
        render.print_lines([titles])
        for line, (_, hit) in zip(lines, found.matches, strict=True):
            render.print_lines([line, _excerpt(hit)])
    if found.more:
        render.remark("More runs match; --limit shows more.")
    elif found.gave_up:
        render.remark("These words are common, so only the newest text was searched; --thorough searches it all.")
    elif not found.matches:
        render.remark(no_match(store, wanted))


def _row(store: Reader, run: RunRow) -> list[Cell]:
    return [
        store.short_id_of(run),
        (units.local_time(run.start_ns), "dim"),
        safe(run.service),
        (safe(", ".join(run.findings)), "warning"),
        safe(run.label),
    ]


def _excerpt(hit: Hit) -> str:
    return f"  {render.styled(f'{hit.role}:', 'dim')} {safe(hit.excerpt)}"
