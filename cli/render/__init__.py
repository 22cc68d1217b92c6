"""Output for people and for programs. All text from a trace goes through `safe` before a terminal sees it."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Annotated, Any, NamedTuple

import msgspec
import typer

from ...viewer.text import cut, width_of

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
LimitOption = Annotated[
    int | None, typer.Option(min=0, metavar="N", help="Only the newest N. Default: 50 in a table, all with --json.")
]
AllOption = Annotated[bool, typer.Option("--all", help="Include traces with no agent, model or tool span.")]

TABLE_ROWS = 50
GAP = "  "
_PIPE_WIDTH = 400
_STYLES = {"bold": 1, "dim": 2, "error": 31, "added": 32, "warning": 33, "note": 36}
# JSON leaves these as they are, and terminals obey them: C1 controls, and marks that reorder text.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class Column(NamedTuple):
    title: str
    right: bool = False
    shrinks_to: int = 0  # its cells may be cut down to this width; 0 for never, as with ids
    optional: int = 0  # left out where space is short, the highest first


Cell = str | tuple[str, str]  # text, or text and style


def to_json(value: Any) -> str:
    text = msgspec.json.encode(value).decode()
    return text if text.isascii() and "\x7f" not in text else _UNSAFE_IN_JSON.sub(lambda m: f"\\u{ord(m[0]):04x}", text)


def print_json(pieces: Iterable[str]) -> None:
    """In UTF-8, whatever the locale."""
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
    sys.stdout.buffer.write(b"\n")


def print_json_list(items: Iterable[Any]) -> None:
    print_json(chain("[", (("," if i else "") + to_json(item) for i, item in enumerate(items)), "]"))


def print_lines(lines: Iterable[str]) -> None:
    encoding = sys.stdout.encoding
    sys.stdout.buffer.writelines(f"{line.rstrip()}\n".encode(encoding, "replace") for line in lines)


def remark(text: str) -> None:
    """A word to the reader that a pipe's next command should not get."""
    sys.stdout.flush()
    print(text, file=sys.stderr)


def screen_width() -> int:
    return max(shutil.get_terminal_size((_PIPE_WIDTH, 0)).columns, 40)


def styled(text: str, style: str) -> str:
    if text and style and sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> list[str]:
    """A line for the titles and one for each row, fitted to the screen. The cells must be safe already."""
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    filled = {i: max((width_of(row[i][0]) for row in cells), default=0) for i in range(len(columns))}
    widths = _fitted(columns, {i: max(width, len(columns[i].title)) for i, width in filled.items() if width})

    def line(row: Sequence[tuple[str, str]]) -> str:
        parts = []
        for i, width in widths.items():
            text = cut(row[i][0], width)
            shown, padding = styled(text, row[i][1]), " " * (width - width_of(text))
            parts.append(padding + shown if columns[i].right else shown + padding)
        return GAP.join(parts)

    return [line(row) for row in ([(column.title, "dim") for column in columns], *cells)]


def _fitted(columns: Sequence[Column], widths: dict[int, int]) -> dict[int, int]:
    room = screen_width() + len(GAP)
    least = {i: min(width, columns[i].shrinks_to or width) for i, width in widths.items()}
    for i in sorted(least, key=lambda i: -columns[i].optional):
        if columns[i].optional and sum(least.values()) + len(GAP) * len(least) > room:
            del least[i], widths[i]
    for _ in range(sum(widths.values()) + len(GAP) * len(widths) - room):
        if not (loose := [i for i in widths if widths[i] > least[i]]):
            break
        widths[max(loose, key=lambda i: widths[i] / least[i])] -= 1
    return widths
