"""Prints text and JSON for commands. All text from a trace must go through `safe` before it reaches a terminal."""

import os
import shutil
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from itertools import chain
from typing import Any

from capybara_collector.cli.render.csv import print_csv
from capybara_collector.report.safe_text import to_json

_PIPE_WIDTH = 400
_STYLES = {"bold": 1, "dim": 2, "error": 31, "added": 32, "warning": 33, "note": 36}

# Set by `--csv`: a command's JSON is then printed as CSV.
AS_CSV = ContextVar("AS_CSV", default=False)


def print_json(value: Any, rows: Iterable[Any] | None = None) -> None:
    """Print a JSON value. `rows` is the part of it that makes a table, for `--csv`."""
    if AS_CSV.get():
        print_csv(rows if rows is not None else value if isinstance(value, list) else [value])
    else:
        print_json_pieces([to_json(value)])


def print_json_pieces(pieces: Iterable[str]) -> None:
    """Write fragments of one JSON document to stdout, as UTF-8 in every locale."""
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
    sys.stdout.buffer.write(b"\n")


def print_json_list(items: Iterable[Any]) -> None:
    if AS_CSV.get():
        print_csv(items)
    else:
        print_json_pieces(chain("[", (("," if i else "") + to_json(item) for i, item in enumerate(items)), "]"))


def print_lines(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    sys.stdout.buffer.writelines(f"{line.rstrip()}\n".encode(encoding, "replace") for line in lines)


def remark(text: str) -> None:
    """Print a message to stderr, so that it stays out of piped output."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def screen_width() -> int:
    return max(shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns, 40)


def styled(text: str, style: str) -> str:
    """Colour `text` with ANSI codes, if stdout is a terminal that allows colour."""
    if text and style and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text
