"""The footer of key hints."""

from collections.abc import Sequence

from textual import events
from textual.strip import Strip
from textual.widget import Widget

from capybara_collector.viewer.tui.actions import EVERY_ACTION, Action
from capybara_collector.viewer.tui.styled_text import Line, fitted, length, strip

_ALWAYS = 2  # the last hints, help and quit, are never left out


class Footer(Widget):
    """Shows as many clickable key hints as fit on one line."""

    def __init__(self, actions: Sequence[Action] = EVERY_ACTION) -> None:
        super().__init__()
        self.actions = actions

    def render_line(self, y: int) -> Strip:
        return strip(self.app, [part for _, hint in self._hints() for part in hint], self.size.width)

    async def on_click(self, event: events.Click) -> None:
        end = 0
        for action, hint in self._hints():
            start, end = end, end + length(hint)
            if action and start <= event.x < end:
                self.app.call_later(self.app.run_action, action.target)

    def _hints(self) -> list[tuple[Action | None, Line]]:
        hints: list[tuple[Action | None, Line]] = [
            (action, [(f" {action.shown.split()[0]}", "bold accent"), (f" {action.hint} ", "dim")])
            for action in self.actions
            if action.hint
        ]
        while (spare := self.size.width - sum(length(hint) for _, hint in hints)) < 0 and len(hints) > _ALWAYS:
            del hints[-_ALWAYS - 1]
        return [*hints[:-_ALWAYS], (None, fitted([], max(spare, 0))), *hints[-_ALWAYS:]]
