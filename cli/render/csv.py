"""Prints JSON documents as the rows of a CSV file, in which no text can be taken for a formula."""

import codecs
import csv
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from capybara_collector.report.safe_text import spelled_out, to_json

# Where a spreadsheet would start a formula: at the start of a cell, or after a semicolon, at which some split cells.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])""")


def print_csv(documents: Iterable[Any]) -> None:
    """Write a header and a row for each document, in UTF-8. A nested key gets a column such as `findings.loop`."""
    rows = [dict(_flattened(msgspec.to_builtins(each))) for each in documents]
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer), lineterminator="\n")
    writer.writerows([map(_cell, columns)] if columns else [])
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _flattened(document: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = ", ".join(value) if all(isinstance(each, str) for each in value) else to_json(value)
    if isinstance(value, str):
        return _FORMULA.sub(r"\1'", "\n".join(map(spelled_out, value.split("\n"))))
    return to_json(value) if isinstance(value, bool) else value
