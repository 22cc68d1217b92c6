"""Times that are typed as an option's value."""

import typer

from ...viewer.units import parse_since


def parse_when(text: str) -> int:
    try:
        return parse_since(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
