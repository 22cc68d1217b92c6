"""The diff screen's detail pane."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from capybara_collector.debugger.call_records import text_of
from capybara_collector.debugger.diff import Row
from capybara_collector.report import comparison, labels
from capybara_collector.report.safe_text import safe, spelled_out, wrapped
from capybara_collector.viewer.tui.panes.rows import Rows, in_background
from capybara_collector.viewer.tui.styled_text import Line, Part, fitted

STYLES = {"same": "dim", "changed": "warning", "removed": "error", "added": "tool"}  # by status
_SIDES = {"llm": ("Prompt", "Reply"), "tool": ("Arguments", "Result"), "retrieval": ("Query", "Chunks")}
_TITLES = {"same": "the same in both", "removed": "only in the - run", "added": "only in the + run"}


class ChangePane(Rows[Line]):
    """Shows how one call differs between two runs, with the changed words highlighted."""

    def __init__(self) -> None:
        super().__init__("change")
        self._row: Row | None = None

    def present(self, row: Row | None) -> None:
        self._row, width = row, self.text_width

        async def lay_out() -> None:
            if row and width > 0:
                self.show(await asyncio.to_thread(lambda: list(_lines(row, width - 1))), 0)
                self.label(f"{safe(row.call.name, 60)} · {_TITLES.get(row.status, row.status)}")

        in_background(self, "layout", lay_out)

    def on_resize(self) -> None:
        self.present(self._row)

    def action_choose(self) -> None:
        self.screen.call_later(self.screen.run_action, "go_to_span")

    def line(self, item: Line, number: int, width: int) -> Line:
        return fitted(item, width)

    def value(self, item: Line) -> str:
        return "".join(text for text, _ in item[1:])

    @property
    def shows_cursor(self) -> bool:
        return self.has_focus


def _lines(row: Row, width: int) -> Iterator[Line]:
    if row.status != "changed":
        for title, messages in zip(_SIDES[row.call.kind], (row.call.inputs, row.call.outputs), strict=True):
            if messages:
                dropped = any(message.body.text is None for message in messages)
                yield _heading(title)
                part = (labels.NOT_KEPT, "dim") if dropped else (text_of(messages), "")
                yield from _marked(row.status, [part], width)
    for change in row.changes:
        if brief := comparison.in_brief(change):
            yield [*_heading(change.field.capitalize()), (f"  {brief}", "")]
            continue
        yield _heading(change.field.capitalize())
        pieces = comparison.changed_words(change.before, change.after)
        for side in ("removed", "added"):
            own = [(text, "" if kind == "same" else kind) for text, kind in pieces if kind in ("same", side)]
            yield from _marked(side, own, width)
    if row.chunks:
        yield _heading("Chunks")
    for text, status in comparison.chunk_lines(row):
        yield from _marked(status, [(text, "")], width)


def _heading(title: str) -> Line:
    return [("  ", ""), (title, "bold accent")]


def _marked(status: str, parts: Sequence[Part], width: int) -> Iterator[Line]:
    """Escape and wrap styled text, and start each line with the diff mark for `status`."""
    mark = (f"{comparison.MARKS[status]} ", STYLES[status])
    texts = ["\n".join(spelled_out(line.expandtabs(4)) for line in text.split("\n")) for text, _ in parts]
    whole, ends, at = "".join(texts), list(accumulate(map(len, texts))), 0
    if not whole.strip():
        yield [mark, ("(nothing)", "dim")]
    for text in wrapped(whole, width - 2):
        at, line = whole.index(text, at), [mark]
        end = at + len(text)
        while at < end:
            index = bisect_right(ends, at)
            line.append((whole[at : (at := min(ends[index], end))], parts[index][1]))
        yield line
