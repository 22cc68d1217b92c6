"""A few lines that stay above a screen's panes."""

from collections.abc import Sequence

from textual.strip import Strip
from textual.widget import Widget

from capybara_collector.viewer.tui.styled_text import Line, fitted, strip


class Lines(Widget):
    _lines: Sequence[tuple[Line, Line]] = ()

    def show(self, *lines: tuple[Line, Line]) -> None:
        """Each is what goes on the left, and what on the right."""
        self._lines, self.styles.height = lines, len(lines)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        left, right = self._lines[y] if y < len(self._lines) else ((), ())
        return strip(self.app, [(" ", ""), *fitted(left, self.size.width - 2, right)], self.size.width)
