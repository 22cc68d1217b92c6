"""Parses size options such as `500MB`."""

import re

import typer

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) *(?:([kmgt])(i?))?(b?)")


def parse_size(text: str) -> int:
    """Parse a size into bytes. `2G` is refused, because tools disagree on whether it is 2GB or 2GiB."""
    expected = f"expected a size such as 500MB or 2GiB, not {text!r}"
    if not (match := _SIZE.fullmatch(text.strip().lower())):
        raise typer.BadParameter(expected)
    number, prefix, binary, byte = match.groups("")
    if not (binary or byte):
        unit = prefix.upper() or "M"
        raise typer.BadParameter(f"{expected}: write the whole unit, as in {number}{unit}B or {number}{unit}iB")
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
