"""`capybara show`: prints one run."""

import typer

from capybara_collector.cli.options import AllOption, JsonOption
from capybara_collector.cli.options.named_run import RunArgument, found_run
from capybara_collector.cli.render.run_report import print_run


def show(ctx: typer.Context, run: RunArgument, everything: AllOption = False, json: JsonOption = False) -> None:
    """Show one run's question, answer, findings and span tree."""
    with found_run(ctx, run, everything) as (store, row):
        print_run(store, row, json)
