"""`capybara compare`: sets two groups of runs side by side."""

from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.grouping import ZoneOption, split_keys
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.cli.render.comparison_report import print_comparison
from capybara_collector.report.json_documents import Document
from capybara_collector.report.sides import compare_named
from capybara_collector.report.stats_documents import comparison_document
from capybara_collector.store.queries.keys import NOT_UPGRADED
from capybara_collector.store.reader import RunFilter, read_store


@with_csv
@option_group("wanted", run_filter)
def compare(
    ctx: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help="The baseline: version=1.4, day=2026-03-01 or any KEY=VALUE.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The runs to judge. Join conditions: since=14d,until=7d.")],
    wanted: RunFilter,
    fail_on_worse: Annotated[bool, typer.Option("--fail-on-worse", help="Exit 1 if B is worse on any metric.")] = False,
    lower_is_better: Annotated[
        list[str] | None, typer.Option(metavar="SCORE", help="Scores of which less is better (comma-separated).")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=0, metavar="N", help="List N changed answers. Default: 5.")] = None,
    zone: ZoneOption = None,
    json: JsonOption = False,
) -> None:
    """Tell whether one set of runs is worse or better than another.

    Compares failures, cost, latency, findings and scores. Exits 2 if either side has no runs.
    """
    with read_store(store_location(ctx)) as store:
        found = compare_named(store, a, b, wanted, split_keys(lower_is_better), zone)
        if json:
            document = comparison_document(found, a, b)
            render.print_json(document, rows=map(_row, document["metrics"]))
        else:
            print_comparison(store, found, a, b, limit)
        if store.lacks_dimensions:
            render.remark(NOT_UPGRADED)
    if fail_on_worse and found.worse:
        raise typer.Exit(1)


def _row(metric: Document) -> Document:
    """A metric for CSV, with a column for each end of its interval."""
    return metric | {"interval": dict(zip(("low", "high"), metric["interval"] or (None, None), strict=True))}
