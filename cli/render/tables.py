"""Lays out text tables to fit the terminal's width."""

from collections.abc import Sequence
from typing import NamedTuple

from capybara_collector.cli.render import screen_width, styled
from capybara_collector.report.safe_text import cut, width_of

TABLE_ROWS = 50
_GAP = "  "


class Column(NamedTuple):
    """A table column's title and alignment, and how it shrinks on a narrow screen."""

    title: str
    right: bool = False
    shrinks_to: int = 0  # its cells may be cut down to this width; 0 for never, as with ids
    optional: int = 0  # left out where space is short, the highest first


Cell = str | tuple[str, str]  # text, or text and style


def row_limit(limit: int | None, json: bool = False) -> int | None:
    """Return how many rows to print. Without --limit, a table shows `TABLE_ROWS` and JSON has them all."""
    return TABLE_ROWS if limit is None and not json else limit


def table(columns: Sequence[Column], rows: Sequence[Sequence[Cell]]) -> list[str]:
    """Return a header line and one line per row, fitted to the screen.

    Cells must already have passed through `safe`.
    """
    cells = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    filled = {i: max((width_of(row[i][0]) for row in cells), default=0) for i in range(len(columns))}
    widths = _fitted(columns, {i: max(width, len(columns[i].title)) for i, width in filled.items() if width})

    def line(row: Sequence[tuple[str, str]]) -> str:
        parts = []
        for i, width in widths.items():
            text = cut(row[i][0], width)
            shown, padding = styled(text, row[i][1]), " " * (width - width_of(text))
            parts.append(padding + shown if columns[i].right else shown + padding)
        return _GAP.join(parts)

    return [line(row) for row in ([(column.title, "dim") for column in columns], *cells)]


def _fitted(columns: Sequence[Column], widths: dict[int, int]) -> dict[int, int]:
    room = screen_width() + len(_GAP)
    least = {i: min(width, columns[i].shrinks_to or width) for i, width in widths.items()}
    for i in sorted(least, key=lambda i: -columns[i].optional):
        if columns[i].optional and sum(least.values()) + len(_GAP) * len(least) > room:
            del least[i], widths[i]
    for _ in range(sum(widths.values()) + len(_GAP) * len(widths) - room):
        if not (loose := [i for i in widths if widths[i] > least[i]]):
            break
        widths[max(loose, key=lambda i: widths[i] / least[i])] -= 1
    return widths
