"""The options with which `stats`, `cost` and `compare` group runs."""

import os
import time
from datetime import timedelta, tzinfo
from typing import Annotated

import typer

from capybara_collector.cli.options import checked
from capybara_collector.store.queries.periods import parse_zone


def _use_zone(text: str) -> tzinfo:
    """Parse a zone and make it the process's own, so that the dates in other options are read in it too."""
    zone = parse_zone(text)
    east = round((zone.utcoffset(None) or timedelta()).total_seconds() / 60)
    # POSIX counts westwards.
    os.environ["TZ"] = getattr(zone, "key", f"UTC{'-' if east > 0 else '+'}{abs(east) // 60}:{abs(east) % 60:02}")
    time.tzset()
    return zone


ZoneOption = Annotated[
    tzinfo | None,
    typer.Option(
        "--timezone",
        parser=checked(_use_zone),
        is_eager=True,
        metavar="ZONE",
        help="The zone of days and dates. Default: local.",
    ),
]


def split_keys(typed: list[str] | None) -> list[str]:
    """The keys in every `--by`, which are separated by commas or spaces."""
    return [key for each in typed or () for key in each.replace(",", " ").split()]
