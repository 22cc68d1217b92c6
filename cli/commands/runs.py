"""`capybara runs`: lists stored runs."""

from typing import Annotated

import typer

from capybara_collector.cli.options import JsonOption, LimitOption, store_location
from capybara_collector.cli.options.csv import with_csv
from capybara_collector.cli.options.groups import option_group
from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.cli.render.run_table import print_runs
from capybara_collector.store.reader import RunFilter, read_store


@with_csv
@option_group("wanted", run_filter)
def runs(
    ctx: typer.Context,
    wanted: RunFilter,
    sort: Annotated[
        str, typer.Option(metavar="KEY", help="Sort by start, cost, duration, tokens, scores.NAME or another column.")
    ] = "start",
    reverse: Annotated[bool, typer.Option("--reverse", help="Put the oldest or least first.")] = False,
    limit: LimitOption = None,
    json: JsonOption = False,
) -> None:
    """List the stored runs, newest first."""
    with read_store(store_location(ctx)) as store:
        print_runs(store, wanted, limit, json, sort, reverse)
