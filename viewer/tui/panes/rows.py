"""The base class of every pane, and a helper for background work."""

from bisect import bisect_right
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, TypeVar

from rich.text import Text
from textual import events
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widget import Widget

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import units
from capybara_collector.viewer.tui.status import StatusMessage
from capybara_collector.viewer.tui.styled_text import Line, as_text, strip

T = TypeVar("T")

_MARGIN = 2  # lines kept in view around the cursor


@dataclass
class CursorMoved(Message):
    """Posted when the user moves a pane's cursor."""

    pane: Widget


def in_background(owner: Widget, group: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run `work` as a Textual worker, cancelling the owner's previous one in `group`. Store errors become warnings."""

    async def reporting() -> None:
        try:
            await work()
        except CapybaraError as error:
            owner.post_message(StatusMessage("warning", str(error)))

    owner.run_worker(reporting, group=group, exclusive=True)  # type: ignore[arg-type]


class Rows(ScrollView, Generic[T], can_focus=True):
    """A scrollable list with a cursor, which draws only the visible rows. Subclasses implement `line` and `value`."""

    ALLOW_SELECT = False

    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self.items: Sequence[T] = ()
        self.cursor = 0
        self.placeholder = ""  # said while there are no items
        self._tops: Sequence[int] = range(1)  # each item's first line, then the number of lines

    def line(self, item: T, number: int, width: int) -> Line:
        """Render line `number` of an item."""
        raise NotImplementedError

    def value(self, item: T) -> str:
        """Return the text to copy for an item."""
        raise NotImplementedError

    def action_choose(self) -> None:
        self.screen.focus_next()

    @property
    def selected(self) -> T | None:
        return self.items[self.cursor] if self.items else None

    @property
    def text_width(self) -> int:
        return self.scrollable_content_region.width - 1

    def show(self, items: Sequence[T], cursor: int, heights: int | Sequence[int] = 1, steady: bool = False) -> None:
        """Replace the items. With `steady`, scroll so that the cursor keeps its position on screen."""
        above = self._tops[self.cursor] - self.scroll_offset.y
        self.items, self.cursor = items, max(min(cursor, len(items) - 1), 0)
        if isinstance(heights, int):
            self._tops = range(0, len(items) * heights + 1, heights)
        else:
            self._tops = [0, *accumulate(heights)]
        # Assigning it would lay out and draw the whole screen again, and no pane's size depends on its content.
        self.set_reactive(Widget.virtual_size, Size(0, self._tops[-1]))
        self.vertical_scrollbar.window_virtual_size = self._tops[-1]
        if steady and (self.scroll_offset.y or self._tops[self.cursor] >= self.size.height - _MARGIN):
            self._scroll(self._tops[self.cursor] - above)
        elif not steady:
            self._reveal(centre=True)
        self.refresh()

    def show_again(self, items: Sequence[T], height: int, keep: str = "") -> None:
        """Replace the items, keeping the cursor on the one whose value is `keep`, or else on the selected one."""
        keep = keep or (self.value(self.selected) if self.selected else "")
        cursor = next((index for index, item in enumerate(items) if self.value(item) == keep), 0)
        self.show(items, cursor, height, steady=bool(self.items))

    def label(self, title: str, legend: Line = ()) -> None:
        self.border_title = Text(title)
        self.border_subtitle = as_text(self.app, legend) if legend else None

    def in_view(self) -> Sequence[T]:
        """Return the visible items, plus one screenful above and below."""
        top, height = self.scroll_offset.y, self.size.height
        return self.items[max(self._index_at(top - height), 0) : self._index_at(top + 2 * height) + 1]

    def move_to(self, index: int) -> None:
        before, self.cursor = self.cursor, max(min(index, len(self.items) - 1), 0)
        if not self.items:
            return
        self._reveal()
        if self.cursor != before:
            for each in (before, self.cursor):
                self.refresh_lines(self._tops[each], self._tops[each + 1] - self._tops[each])
            self.post_message(CursorMoved(self))

    def action_step(self, by: int) -> None:
        self.move_to(self.cursor + by)

    def action_turn_page(self, by: int) -> None:
        lines = by * max(self.size.height - 1, 1)
        self._scroll(self.scroll_offset.y + lines)
        self.move_to(self._index_at(self._tops[self.cursor] + lines))

    def action_jump(self, index: int) -> None:
        self.move_to(index % (len(self.items) or 1))

    def action_yank(self) -> None:
        if (item := self.selected) is not None and (value := self.value(item)):
            self.app.copy_to_clipboard(value)
            self.post_message(StatusMessage("reply", f"Copied {units.plural(len(value), 'character')}."))

    def on_resize(self) -> None:
        self._reveal(centre=True)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (index := self._index_at(offset.y + self.scroll_offset.y)) < len(self.items):
            again, top = index == self.cursor, self.scroll_offset.y
            self.move_to(index)
            self._scroll(top)
            if again:
                self.action_choose()

    def render_line(self, y: int) -> Strip:
        width, y = self.text_width, y + self.scroll_offset.y
        if (index := self._index_at(y)) >= len(self.items):
            return strip(self.app, [] if y else [(f" {self.placeholder}", "dim")], width + 1)
        line = self.line(self.items[index], y - self._tops[index], width)
        if index != self.cursor or not self.shows_cursor:
            return strip(self.app, [(" ", ""), *line], width + 1)
        edge, background = ("accent", "cursor") if self.has_focus else ("faint", "resting")
        return strip(self.app, [("▎", edge), *line], width + 1, background)

    @property
    def shows_cursor(self) -> bool:
        return True

    def _index_at(self, y: int) -> int:
        return bisect_right(self._tops, y) - 1

    def _reveal(self, centre: bool = False) -> None:
        if not (self.items and (height := self.size.height)):
            return
        top, bottom, y = self._tops[self.cursor], self._tops[self.cursor + 1], self.scroll_offset.y
        margin = max(min(_MARGIN, (height - bottom + top) // 3), 0)
        if centre and not y <= top < bottom <= y + height:
            y = 0 if bottom <= height else top - height * 2 // 3
        self._scroll(min(max(y, bottom + margin - height), top - margin))

    def _scroll(self, y: int) -> None:
        self.scroll_target_y = self.scroll_y = max(min(y, self._tops[-1] - self.size.height), 0)
