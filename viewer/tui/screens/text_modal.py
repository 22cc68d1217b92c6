"""The modal used for the help and the pipeline's messages."""

from collections.abc import Iterable

from textual import events
from textual.app import ComposeResult
from textual.screen import ModalScreen

from capybara_collector.viewer.tui.pages.entries import Entry
from capybara_collector.viewer.tui.panes.detail import DetailPane


class TextModal(ModalScreen[None]):
    """A scrollable, read-only page over the main screen."""

    def __init__(self, title: str, entries: Iterable[Entry]) -> None:
        super().__init__()
        self._page = DetailPane("sheet")
        self._heading, self._entries = title, list(entries)

    def compose(self) -> ComposeResult:
        yield self._page

    def on_mount(self) -> None:
        self._page.label(self._heading, [("j k scroll · esc closes", "dim")])
        self._page.present(self._heading, self._entries)

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.action_back()

    def action_back(self) -> None:
        self.dismiss()

    action_help = action_messages = action_back
