"""The heading of a secondary screen."""

from collections.abc import Sequence

from textual.strip import Strip
from textual.widget import Widget

from capybara_collector.viewer.tui.styled_text import Line, fitted, strip


class Lines(Widget):
    """A few fixed lines of styled text above a screen's panes."""

    _lines: Sequence[tuple[Line, Line]] = ()

    def show(self, *lines: tuple[Line, Line]) -> None:
        """Replace the lines. Each is a pair of left-aligned and right-aligned text."""
        self._lines, self.styles.height = lines, len(lines)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        left, right = self._lines[y] if y < len(self._lines) else ((), ())
        return strip(self.app, [(" ", ""), *fitted(left, self.size.width - 2, right)], self.size.width)
