"""The confirmation dialog."""

from collections.abc import Iterable, Sequence

from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from capybara_collector.viewer.tui.pages.entries import Block, Entry
from capybara_collector.viewer.tui.panes.detail import DetailPane
from capybara_collector.viewer.tui.styled_text import as_text


class Card(DetailPane):
    """A detail pane that is as tall as its text."""

    def show(
        self, items: Sequence[tuple[Block, int]], cursor: int, heights: int | Sequence[int] = 1, steady: bool = False
    ) -> None:
        self.styles.height = len(items) + self.styles.gutter.height
        super().show(items, cursor, heights, steady)

    @property
    def shows_cursor(self) -> bool:
        return len(self.items) > self.size.height


class _Question(Card):
    def on_resize(self) -> None:
        keys = "y scrolls down · " * (len(self.items) > self.size.height) + "enter or esc declines"
        self.border_subtitle = as_text(self.app, [(keys, "dim")])

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return key in ("y", "n", "enter")

    def on_key(self, event: events.Key) -> None:
        if not self.screen.is_active:
            return
        if event.key in ("n", "enter"):
            self.screen.dismiss(False)
        elif event.key == "y" and self.items:
            if self.scroll_offset.y + self.size.height >= len(self.items):
                self.screen.dismiss(True)
            else:
                self.action_turn_page(1)

    def action_choose(self) -> None:
        """Ignore clicks, so that one cannot confirm by accident."""


class Dialog(ModalScreen[bool]):
    """A yes/no dialog. Only `y` confirms, and only after the user has scrolled to the end."""

    def __init__(self, title: str, entries: Iterable[Entry], question: str) -> None:
        super().__init__()
        self._page, self._heading = _Question("card"), title
        choices = [("   y", "bold accent"), (" yes   ", ""), (" No ", "match")]
        self._entries = [*entries, Entry([(question, "bold"), *choices])]

    def compose(self) -> ComposeResult:
        yield self._page

    def on_mount(self) -> None:
        self._page.present(self._heading, self._entries)

    def action_back(self) -> None:
        self.dismiss(False)
