"""`capybara view`."""

from typing import Annotated

import typer

from capybara_collector.cli.interface import browse
from capybara_collector.cli.options import options, store_location
from capybara_collector.cli.options.named_run import named_run


def view(
    ctx: typer.Context,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="A run's id, or the start of it. Default: the newest.")
    ] = None,
) -> None:
    """Browse a store in the terminal, live while another process writes it."""
    location = store_location(ctx)
    if run is not None:
        with named_run(ctx, run) as (store, row):
            run = row.trace
            if store.location != location:  # a capture's temporary store, which lasts only this long
                browse(store.location, run, options(ctx))
                return
    browse(location, run, options(ctx))
