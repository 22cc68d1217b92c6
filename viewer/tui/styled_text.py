"""Builds lines of (text, style) parts. Text and style are kept apart, so recorded text is never parsed as markup."""

import re
from collections.abc import Sequence
from typing import Any

from rich.segment import Segment
from rich.text import Text
from textual.app import App
from textual.strip import Strip

from capybara_collector.report.safe_text import cut, width_of
from capybara_collector.viewer.tui.themes import named_styles

Part = tuple[str, str]  # safe text, and the name of one of `themes.named_styles`
Line = Sequence[Part]

_VISIBLE = 0.005
_SERIES_WITHOUT_COLOUR = "█░▓▒·"


def length(line: Line) -> int:
    return sum([width_of(text) for text, _ in line])


def fitted(left: Line, width: int, right: Line = ()) -> list[Part]:
    """Fit a line to exactly `width` cells: `right` at the end, and as much of `left` as there is room for."""
    room = width - length(right)
    parts = []
    for text, style in left:
        if room > 0:
            parts.append((shown := cut(text, room), style))
            room -= width_of(shown)
            if shown != text:
                break
    return [*parts, (" " * room, ""), *right]


def marked(line: Line, pattern: re.Pattern[str] | None) -> Line:
    """Highlight the matches of `pattern`, which must be wrapped in a single group."""
    if not pattern:
        return line
    return [(piece, "match" if i % 2 else style) for text, style in line for i, piece in enumerate(pattern.split(text))]


def stacked(app: App[Any], amounts: Sequence[float], series: Sequence[str], width: int) -> list[Part]:
    """Draw a stacked bar `width` cells wide. Each amount is a fraction of the width."""
    total = sum(amounts)
    filled = min(max(round(total * width), total > 0), width)
    exact = [amount * filled / (total or 1) for amount in amounts]
    cells = [int(each) for each in exact]
    for position in sorted(range(len(cells)), key=lambda i: cells[i] - exact[i])[: filled - sum(cells)]:
        cells[position] += 1
    parts = [(_glyph(app, i) * count, style) for i, (count, style) in enumerate(zip(cells, series, strict=True))]
    return [*parts, (" " * (width - filled), "")]


def legend(app: App[Any], names: Sequence[str], series: Sequence[str], bars: Sequence[Sequence[float]]) -> list[Part]:
    """Build a legend of the series that are large enough to see in some bar."""
    seen = [i for i in range(len(names)) if any(bar[i] > _VISIBLE for bar in bars)]
    gap = " " * (len(seen) < 4)  # so that it fits a narrow pane
    return [part for i in seen for part in ((" ", ""), (_glyph(app, i), series[i]), (gap + names[i], "dim"))][1:]


def _glyph(app: App[Any], position: int) -> str:
    return _SERIES_WITHOUT_COLOUR[position] if app.no_color or app.theme == "mono" else "▆"


def strip(app: App[Any], line: Line, width: int, background: str = "paper") -> Strip:
    """Convert a line to a Textual `Strip` in the current theme."""
    styles = named_styles(app.theme, not app.no_color)
    behind = styles[background]
    segments = [Segment(text, behind + styles[style]) for text, style in line if text]
    return Strip(segments).adjust_cell_length(width, behind)


def as_text(app: App[Any], line: Line) -> Text:
    styles = named_styles(app.theme, not app.no_color)
    return Text.assemble(*((text, styles[style]) for text, style in line))
