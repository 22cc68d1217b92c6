"""Parses time options such as `7d` or `2026-03-01` into Unix nanoseconds."""

from collections.abc import Callable
from typing import Annotated

import typer

from capybara_collector.pipeline.durations import parse_age, parse_duration
from capybara_collector.report.units import parse_since


def parse_when(text: str) -> int:
    return _parse(text, parse_duration)


def parse_cutoff(text: str) -> int:
    """Parse the time before which data is deleted."""
    return _parse(text, parse_age)


def _parse(text: str, parse_ago: Callable[[str], float]) -> int:
    try:
        return parse_since(text, parse_ago)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


SinceOption = Annotated[
    int | None, typer.Option(parser=parse_when, metavar="WHEN", help="Only since WHEN: 30m, 7d or 2026-03-01.")
]
