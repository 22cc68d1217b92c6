"""The detail pane, also used for help and dialogs."""

import asyncio
import re
from dataclasses import dataclass

from rich.text import Text
from textual.message import Message

from capybara_collector.viewer.tui.pages.entries import Block, Entry, Layout
from capybara_collector.viewer.tui.pages.values import copied, unfold_to
from capybara_collector.viewer.tui.panes.rows import Rows, in_background
from capybara_collector.viewer.tui.styled_text import Line, fitted, marked


@dataclass
class LinkFollowed(Message):
    """Posted when the user selects an entry that links to a span."""

    position: int


class DetailPane(Rows[tuple[Block, int]]):
    """Shows a page of collapsible entries, laid out on a background thread."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self._title = ""
        self._entries: list[Entry] = []
        self._pattern: re.Pattern[str] | None = None
        self._laid_out: Layout | None = None
        self._fresh = False  # the entries have yet to be shown for the first time

    def present(
        self, title: str, entries: list[Entry], pattern: re.Pattern[str] | None = None, same: bool = False
    ) -> None:
        """Show entries, scrolled to the first match of `pattern`.

        `same` means a reload, which keeps folds and cursor.
        """
        self._title = title
        if same:
            _keep_folds(self._entries, entries)
        self._entries, self._pattern, self._fresh = entries, pattern, self._fresh or not same
        self._lay_out()

    def on_resize(self) -> None:
        if not self._laid_out or self._laid_out.width != self.text_width:
            self._lay_out()

    def action_choose(self) -> None:
        if not self.selected:
            return
        block, number = self.selected
        if block.entry.link is not None:
            self.post_message(LinkFollowed(block.entry.link))
        elif block.folds:
            block.entry.open = not block.entry.open
            self.move_to(self.cursor - (0 if block.entry.open else number))
            self._lay_out()

    def line(self, item: tuple[Block, int], number: int, width: int) -> Line:
        return marked(fitted(item[0].line(item[1]), width), self._pattern)

    def value(self, item: tuple[Block, int]) -> str:
        return copied(item[0].entry)

    @property
    def shows_cursor(self) -> bool:
        return self.has_focus

    def _lay_out(self) -> None:
        entries, width, fresh, pattern = self._entries, self.text_width, self._fresh, self._pattern

        def work() -> tuple[Layout, int]:
            if fresh and pattern:
                unfold_to(entries, pattern)
            layout = Layout(entries, width, self._laid_out)
            return layout, layout.find(pattern) if fresh and pattern else 0

        async def lay_out() -> None:
            self._laid_out, found = await asyncio.to_thread(work)
            self._fresh, self.border_title = False, Text(self._title) if self._title else None
            self.show(self._laid_out, found if fresh else self.cursor, steady=not fresh)

        if width > 0:
            in_background(self, "layout", lay_out)


def _keep_folds(before: list[Entry], after: list[Entry]) -> None:
    known = {(tuple(entry.head), entry.hint, entry.text): entry for entry in before}
    for position, entry in enumerate(after):
        old = known.get((tuple(entry.head), entry.hint, entry.text))
        if old and old.value == entry.value and old.link == entry.link:
            after[position] = old
