"""The diff screen."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.debugger.diff import Diff, Row, diff_runs
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import comparison, units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.store.reader import RunRow
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.bars.lines import Lines
from capybara_collector.viewer.tui.panes.change import STYLES, ChangePane
from capybara_collector.viewer.tui.panes.rows import CursorMoved, Rows, in_background
from capybara_collector.viewer.tui.styled_text import Line, fitted

_HINTS = (
    hint("n", "screen.finding(1)", "next difference"),
    hint("enter", "focused.choose", "go to the span"),
    hint("tab", "screen.pane(1)", "pane"),
    *EXIT_HINTS,
)


class Compared(NamedTuple):
    """Two runs, their display names and their diff."""

    runs: tuple[RunRow, RunRow]
    names: list[str]
    diff: Diff

    @staticmethod
    def read(reader: LiveReader, a: RunRow, b: RunRow) -> "Compared":
        names = [safe(reader.short_id_of(run), 20) for run in (a, b)]
        return Compared((a, b), names, diff_runs(reader.load(a.key), reader.load(b.key)))


class CallsPane(Rows[Row]):
    """Lists the rows of a diff."""

    first: Row | None = None  # to diverge

    def action_choose(self) -> None:
        self.screen.call_later(self.screen.run_action, "go_to_span")

    def value(self, row: Row) -> str:
        return row.call.span

    def line(self, row: Row, number: int, width: int) -> Line:
        style = STYLES[row.status]
        left = [(f"{comparison.MARKS[row.status]} ", f"bold {style}"), (comparison.title(row.call), style)]
        note = [("  first divergence", "bold accent")] * (row is self.first)
        return fitted(left, width, [*note, (f"  {comparison.usage(row)}".rstrip() + " ", "dim")])


class DiffScreen(Screen[tuple[int, CallRecord] | None]):
    """Compares two runs call by call. Its result is the run and call that the user chose, if any."""

    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (140, "wide")]  # noqa: RUF012

    def __init__(self, compare: Callable[[], Awaitable[Compared]], remarks: tuple[str, ...] = ()) -> None:
        super().__init__()
        self._compare, self._remarks = compare, remarks
        self._runs: tuple[RunRow, ...] = ()
        self._heading, self._calls, self._change = Lines(), CallsPane("calls"), ChangePane()

    def compose(self) -> ComposeResult:
        yield from (self._heading, Container(self._calls, self._change, id="sides"), Footer(_HINTS))

    def on_mount(self) -> None:
        self._calls.placeholder = "Comparing…"
        self._calls.label("diff")
        in_background(self, "diff", self._read)

    def on_cursor_moved(self, event: CursorMoved) -> None:
        if event.pane is self._calls:
            self._change.present(self._calls.selected)

    def action_finding(self, toward: int) -> None:
        rows, cursor = self._calls.items, self._calls.cursor
        onward = ((cursor + toward * step) % len(rows) for step in range(1, len(rows)))
        self._calls.move_to(next((index for index in onward if rows[index].status != "same"), cursor))

    def action_go_to_span(self) -> None:
        if (row := self._calls.selected) and self.is_active:
            self.dismiss((self._runs[bool(row.b)].key, row.call))

    def action_pane(self, by: int) -> None:
        self.focus_next()

    def action_back(self) -> None:
        self.dismiss()

    async def _read(self) -> None:
        calls = self._calls
        try:
            self._runs, names, diff = await self._compare()
        except CapybaraError as error:
            calls.placeholder = safe(str(error))
            calls.refresh()
            return
        sides: list[tuple[Line, Line]] = []
        for side, name, run in zip(("removed", "added"), names, self._runs, strict=True):
            mark = (f"{comparison.MARKS[side]} {name:{max(map(len, names))}}  ", f"bold {STYLES[side]}")
            sides.append(([mark, (safe(run.label), "")], [(f"  {units.local_time(run.start_ns)}", "dim")]))
        self._heading.show(*sides, *(([(f"  {safe(remark)}", "dim")], ()) for remark in self._remarks))
        calls.placeholder = "Neither run has a model call, tool call or retrieval."
        calls.first = None if diff.first_divergence is None else diff.rows[diff.first_divergence]
        calls.label(f"diff · {comparison.verdict(diff).rstrip('.')}", [(comparison.totals(diff), "dim")])
        calls.show(diff.rows, diff.first_divergence or 0)
        self._change.present(calls.selected)
