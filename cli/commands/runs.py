"""`capybara runs`."""

import typer

from ...store.reader import RunFilter, read_store
from ..options import JsonOption, LimitOption, store_location
from ..options.groups import option_group
from ..options.run_filter import run_filter
from ..render.run_table import print_runs


@option_group("wanted", run_filter)
def runs(ctx: typer.Context, wanted: RunFilter, limit: LimitOption = None, json: JsonOption = False) -> None:
    """List the stored runs, newest first."""
    with read_store(store_location(ctx)) as store:
        print_runs(store, wanted, limit, json)
