"""The options with which `stats`, `cost` and `compare` group runs."""

from datetime import tzinfo
from typing import Annotated

import typer

from capybara_collector.cli.options import checked
from capybara_collector.store.queries.periods import parse_zone

ZoneOption = Annotated[
    tzinfo | None,
    typer.Option(
        "--timezone", parser=checked(parse_zone), metavar="ZONE", help="The zone of hours and days. Default: local."
    ),
]


def split_keys(typed: list[str] | None) -> list[str]:
    """The keys in every `--by`, which are separated by commas or spaces."""
    return [key for each in typed or () for key in each.replace(",", " ").split()]
