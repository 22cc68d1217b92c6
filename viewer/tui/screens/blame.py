"""The blame screen."""

from textual.app import ComposeResult
from textual.screen import Screen

from capybara_collector.debugger.blame import Blame, Suspect, blame_run
from capybara_collector.debugger.blame.origins import Origin
from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import comparison, labels
from capybara_collector.report.safe_text import safe, width_of, wrapped
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.bars.lines import Lines
from capybara_collector.viewer.tui.open_run import row_of
from capybara_collector.viewer.tui.panes.rows import Rows, in_background
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.styled_text import Line, fitted

_SUSPECTS = 50
_ORIGIN_LINES = 6
_HINTS = (
    hint("enter", "focused.choose", "go to the span"),
    hint("tab", "screen.pane(1)", "pane"),
    hint("y", "focused.yank", "copy its id"),
    *EXIT_HINTS,
)


class SuspectsPane(Rows[int]):
    """Lists the suspect calls with their reasons. Its items are ranks, from 0."""

    def __init__(self) -> None:
        super().__init__("suspects")
        self._suspects: list[Suspect] = []
        self._reasons: list[list[str]] = []

    def take(self, suspects: list[Suspect]) -> None:
        self._suspects, room = suspects, self.text_width - 7
        self._reasons = [
            [
                f"{' ' if number else '·'} {line}"
                for reason in suspect.reasons[: comparison.REASONS]
                for number, line in enumerate(wrapped(safe(reason), room))
            ]
            for suspect in suspects
        ]
        self.show(range(len(suspects)), self.cursor, [1 + len(lines) for lines in self._reasons])

    def on_resize(self) -> None:
        self.take(self._suspects)

    def action_choose(self) -> None:
        if self.items:
            self.screen.dismiss(self._suspects[self.cursor].call)

    def value(self, rank: int) -> str:
        return self._suspects[rank].call.span

    def line(self, rank: int, number: int, width: int) -> Line:
        if number:
            return fitted([(f"    {self._reasons[rank][number - 1]}", "dim")], width)
        call = self._suspects[rank].call
        title = (comparison.title(call), "error" if call.failed else "" if rank else "bold")
        return fitted([(f"{rank + 1:2}  ", "bold accent"), title], width, _span(call))


class OriginsPane(Rows[Origin]):
    """Lists the answer's numbers and names, with the call where each first appeared."""

    column = 0  # the terms' width

    def action_choose(self) -> None:
        if self.selected:
            self.screen.dismiss(self.selected.call)

    def value(self, origin: Origin) -> str:
        return origin.call.span

    def line(self, origin: Origin, number: int, width: int) -> Line:
        term = fitted([(safe(origin.term), "")], min(self.column, width // 3))
        return fitted([(" ", ""), *term, (f"  {comparison.source(origin)}", "dim")], width, _span(origin.call))


class BlameScreen(Screen[CallRecord | None]):
    """Shows the calls most likely to have caused a bad run. Its result is the call that the user chose, if any."""

    def __init__(self, worker: QueryWorker, run: int) -> None:
        super().__init__()
        self._worker, self._run = worker, run
        self._heading, self._suspects, self._origins = Lines(), SuspectsPane(), OriginsPane("origins")

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._suspects, self._origins, Footer(_HINTS))

    def on_mount(self) -> None:
        self._suspects.placeholder = "Tracing the answer…"
        self._suspects.label("suspects")
        self._origins.label(comparison.ORIGINS.lower())
        in_background(self, "blame", self._read)

    def action_pane(self, by: int) -> None:
        self.focus_next()

    def action_back(self) -> None:
        self.dismiss()

    action_blame = action_back

    def _blame(self, reader: LiveReader) -> tuple[Blame, str | None]:
        """Return the blame result and the run's answer, which is None if content was dropped."""
        stored = reader.load(row_of(reader, self._run).key)
        return blame_run(stored, reader.findings(self._run)), stored.answer() if stored.run.answer_span else ""

    async def _read(self) -> None:
        suspects, origins = self._suspects, self._origins
        try:
            found, answer = await self._worker.read(self._blame)
        except CapybaraError as error:
            suspects.placeholder = safe(str(error))
            suspects.refresh()
            return
        said = (safe(answer), "") if answer else (labels.NOT_KEPT if answer is None else "none recorded", "dim")
        self._heading.show(([("Answer  ", "bold accent"), said], ()))
        suspects.placeholder = comparison.NO_SUSPECTS
        count = f"{_SUSPECTS} of " * (len(found.suspects) > _SUSPECTS) + f"{len(found.suspects):,}"
        order = ("the likeliest first", "dim") if found.has_evidence else ("no evidence: only a guess", "warning")
        suspects.label(f"suspects · {count}", [order])
        suspects.take(found.suspects[:_SUSPECTS])
        origins.placeholder = (
            comparison.NOT_FOLLOWED if answer is None else "The run produced none of the answer's numbers or names."
        )
        origins.column = max((width_of(safe(origin.term)) for origin in found.origins), default=0)
        origins.styles.height = min(len(found.origins) or 1, _ORIGIN_LINES) + 2
        origins.show(found.origins, 0)


def _span(call: CallRecord) -> Line:
    return [(f"  {safe(call.span, 16)} ", "dim")]
