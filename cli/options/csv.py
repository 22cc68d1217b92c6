"""Adds `--csv` to a command that prints a table."""

from typing import Annotated

import typer

from capybara_collector.cli import render
from capybara_collector.cli.options import JsonOption
from capybara_collector.cli.options.groups import option_group
from capybara_collector.pipeline.errors import CapybaraError


def _json_or_csv(
    json: JsonOption = False, csv: Annotated[bool, typer.Option("--csv", help="Print the table as CSV.")] = False
) -> bool:
    if json and csv:
        raise CapybaraError("--json and --csv cannot be used together")
    render.AS_CSV.set(csv)
    return json or csv


# The command's `json` is then true for either option, and `render` turns what it prints as JSON into CSV.
with_csv = option_group("json", _json_or_csv)
