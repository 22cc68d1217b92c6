"""The diff (`d`) and blame (`b`) actions of the main screen."""

from collections.abc import Callable
from functools import partial

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.store.reader import RunRow
from capybara_collector.viewer.tui.open_run import row_of
from capybara_collector.viewer.tui.panes.rows import in_background
from capybara_collector.viewer.tui.panes.runs import RunsPane
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.screens.blame import BlameScreen
from capybara_collector.viewer.tui.screens.diff import Compared, DiffScreen
from capybara_collector.viewer.tui.status import StatusMessage


class CompareActions:
    """Opens the diff and blame screens, and jumps to the call chosen there."""

    def __init__(self, runs: RunsPane, worker: QueryWorker, go_to: Callable[[int, CallRecord], None]) -> None:
        self._runs, self._worker, self._go_to = runs, worker, go_to
        self._last: Compared | None = None  # so that coming back from a span does not compare them again

    def blame(self, key: int) -> None:
        self._runs.app.push_screen(
            BlameScreen(self._worker, key), lambda call: self._go_to(key, call) if call else None
        )

    def diff(self, key: int) -> None:
        runs = self._runs

        async def mark() -> None:
            if original := await self._worker.read(partial(_original, key)):
                self.open(lambda reader: (row_of(reader, original), row_of(reader, key)))
            else:
                runs.mark(key)
                runs.post_message(StatusMessage("reply", "Marked. Select another run and press d to compare the two."))

        if (marked := runs.marked) is None:
            in_background(runs, "marking", mark)
        elif marked == key:
            runs.mark(None)
        else:
            self.open(lambda reader: (row_of(reader, marked), row_of(reader, key)))

    def open(self, find: Callable[[LiveReader], tuple[RunRow, RunRow]], remarks: tuple[str, ...] = ()) -> None:
        def compare(reader: LiveReader) -> Compared:
            pair = find(reader)
            if not self._last or self._last.runs != pair:
                self._last = Compared.read(reader, *pair)
            return self._last

        screen = DiffScreen(partial(self._worker.read, compare), remarks)
        self._runs.app.push_screen(screen, lambda chosen: self._go_to(*chosen) if chosen else None)


def _original(key: int, reader: LiveReader) -> int | None:
    """The run that this one replays, if the store has it."""
    trace = row_of(reader, key).replay_of
    try:
        return reader.resolve(trace).key if trace else None
    except CapybaraError:
        return None
