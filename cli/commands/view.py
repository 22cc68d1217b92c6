"""`capybara view`: opens the terminal interface on a store."""

from typing import Annotated

import typer

from capybara_collector.cli.interface import browse
from capybara_collector.cli.options import options, store_location
from capybara_collector.cli.options.named_run import named_run


def view(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="The run to open, by id or id prefix. Default: the newest.")
    ] = None,
) -> None:
    """Browse the store in the terminal, with live updates."""
    location = store_location(ctx)
    if run is not None:
        with named_run(ctx, run) as (store, row):
            run = row.trace
            if store.location != location:  # a capture's temporary store, which lasts only this long
                browse(store.location, run, options(ctx))
                return
    browse(location, run, options(ctx))
