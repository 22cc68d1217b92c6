"""`capybara show`."""

import typer

from ..options import AllOption, JsonOption
from ..options.named_run import RunArgument, found_run
from ..render.run_report import print_run


def show(ctx: typer.Context, run: RunArgument, everything: AllOption = False, json: JsonOption = False) -> None:
    """Show one run: its question, answer, findings and tree of spans."""
    with found_run(ctx, run, everything) as (store, row):
        print_run(store, row, json)
