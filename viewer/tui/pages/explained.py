"""Renders a run's `Explanation` as detail pane entries."""

from collections.abc import Iterator

from capybara_collector.debugger.explain.explanation import Explanation
from capybara_collector.report import units
from capybara_collector.report.explanation import Table, topics
from capybara_collector.report.safe_text import width_of
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry, heading
from capybara_collector.viewer.tui.styled_text import Line

_PROSE = "text"
_PROSE_LINES = 2


def summary(found: Explanation) -> Line:
    faults = {"repeated": len(found.duplicates) + len(found.overlaps), "truncated": len(found.truncated)}
    warnings = [(f" · {count:,} {name}", "warning") for name, count in faults.items() if count]
    return [("explain ", "accent"), (units.plural(len(found.chunks), "chunk"), ""), *warnings]


def entries(found: Explanation) -> Iterator[Entry]:
    for topic in topics(found):
        yield heading(topic.title)
        yield from (Entry(text=text, style="warning" if warns else "") for text, warns in topic.remarks)
        yield from _table(topic.table) if topic.table else ()
        yield from [Entry(text=topic.text, most=12)] * bool(topic.text)
        yield BLANK


def _table(table: Table) -> Iterator[Entry]:
    """The pane is narrow, so a row's text goes under its figures."""
    count = len(table.titles) - (table.titles[-1] == _PROSE)
    widths = [max(width_of(row[i]) for row in (table.titles, *table.rows)) for i in range(count)]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - width_of(cell)) for cell, width in zip(row, widths, strict=False)]
        return "".join(f"{gap}{row[i]} " if table.numeric[i] else f"{row[i]}{gap} " for i, gap in enumerate(gaps))

    yield Entry([(line(table.titles), "dim")])
    for row in table.rows:
        yield Entry([(line(row), "")], "".join(row[count:]), "dim", most=_PROSE_LINES)
