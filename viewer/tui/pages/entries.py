"""Collapsible entries for the detail pane, and their layout as lines."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, overload

from capybara_collector.report import units
from capybara_collector.report.safe_text import wrapped
from capybara_collector.viewer.tui.styled_text import Line, length

_INDENT = 2


@dataclass(eq=False)
class Entry:
    """One item in the detail pane: a heading, text and child entries. Folding hides the children or clips the text."""

    head: Line = ()
    text: str = ""  # as recorded
    style: str = ""
    value: Any = None  # what is copied, if not the text; a value that is no string is copied as JSON
    holds: Callable[[], Iterable[Entry]] | None = None
    open: bool = False
    hint: str = ""  # safe; said after the head while it is folded
    most: int = 40  # lines of text while it is folded
    link: int | None = None  # the position of the span that it leads to
    indents: bool = True

    @cached_property
    def children(self) -> list[Entry]:
        return list(self.holds()) if self.holds else []


BLANK = Entry()


def heading(text: str) -> Entry:
    return Entry([(text, "bold accent")])


class Block(NamedTuple):
    """The wrapped lines of one entry, without its children."""

    entry: Entry
    indent: int
    texts: list[str]
    beside: bool  # the first of them shares the head's line
    clipped: bool
    folds: bool

    @property
    def height(self) -> int:
        return max(len(self.texts) + (bool(self.entry.head) and not self.beside) + self.clipped, 1)

    def line(self, number: int) -> Line:
        entry, margin = self.entry, (" " * self.indent, "")
        if self.clipped and number == self.height - 1:
            return [margin, (f"  ▸ all {units.amount(len(entry.text))} characters", "accent")]
        if entry.head and not number:
            sign = ("▾ " if entry.open else "▸ ") if entry.holds else "  "
            rest = (self.texts[0], entry.style) if self.beside else ("" if entry.open else f"  {entry.hint}", "dim")
            return [margin, (sign, "dim"), *entry.head, rest]
        number -= bool(entry.head) and not self.beside
        hang = length(entry.head) if self.beside else _INDENT * bool(entry.head)
        return [margin, (" " * (2 + hang), ""), (self.texts[number], entry.style)] if self.texts else []


class Layout(Sequence[tuple[Block, int]]):
    """Entries laid out at a given width. Each item is one screen line, as (block, line number in the block)."""

    def __init__(self, entries: list[Entry], width: int, earlier: Layout | None = None) -> None:
        self.width = width
        self.blocks: list[Block] = []
        # Wrapping megabytes takes a while, so a text that is as it was is not wrapped again.
        whole = {b.entry: b for b in earlier.blocks if b.entry.open} if earlier and earlier.width == width else {}
        stack = [(entry, 0) for entry in reversed(entries)]
        while stack:
            entry, indent = stack.pop()
            known = whole.get(entry)
            self.blocks.append(known if known and entry.open and not known.clipped else _block(entry, indent, width))
            if entry.open:
                deeper = min(indent + _INDENT * entry.indents, width // 2)
                stack += [(child, deeper) for child in reversed(entry.children)]
        self.tops = [0, *accumulate(block.height for block in self.blocks)]

    def __len__(self) -> int:
        return self.tops[-1]

    @overload
    def __getitem__(self, index: int) -> tuple[Block, int]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[Block, int]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        position = bisect_right(self.tops, index) - 1
        return self.blocks[position], index - self.tops[position]

    def find(self, pattern: re.Pattern[str]) -> int:
        """Return the first line that matches. For a match that spans lines, return the first line of its entry."""
        for top, block in zip(self.tops, self.blocks, strict=False):
            if pattern.search(block.entry.text):
                lines = (number for number, text in enumerate(block.texts) if pattern.search(text))
                return top + next(lines, 0) + (bool(block.entry.head) and not block.beside)
        return 0


def _block(entry: Entry, indent: int, width: int) -> Block:
    if not entry.text:
        return Block(entry, indent, [], False, False, bool(entry.holds))
    room, head = width - indent - 2, length(entry.head)
    brief = "\n" not in entry.text and head + len(entry.text) <= (2 * room if head <= room // 3 else room)
    beside = bool(head) and (brief or head <= _INDENT)
    room = max(room - (head if beside else _INDENT * bool(head)), 2)
    start = entry.text if entry.open else entry.text[: (entry.most + 2) * room]
    texts = wrapped(start, room) or [""]
    long = len(texts) > entry.most + 1 or len(start) < len(entry.text)
    clipped = long and not entry.open
    return Block(entry, indent, texts[: entry.most] if clipped else texts, beside, clipped, long)
