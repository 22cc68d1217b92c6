"""The base class of the screens that summarise many runs."""

from typing import Any, Generic, TypeVar

from textual.screen import Screen
from textual.timer import Timer

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.safe_text import safe
from capybara_collector.store.reader import Reader
from capybara_collector.viewer.tui.panes.rows import Rows, in_background
from capybara_collector.viewer.tui.query_worker import QueryWorker

T = TypeVar("T")

_REFRESH_SECONDS = 10


class AcrossRuns(Screen[str], Generic[T]):
    """A screen that summarises many runs and refreshes while open. It returns a search for the chosen runs."""

    def __init__(self, worker: QueryWorker, main: Rows[Any]) -> None:
        super().__init__()
        self._worker, self._main = worker, main
        self._timer: Timer | None = None

    def read(self, reader: Reader) -> T:
        """Query the store, on the worker's thread."""
        raise NotImplementedError

    def present(self, found: T) -> None:
        raise NotImplementedError

    def on_mount(self) -> None:
        self._main.placeholder = "Reading…"
        self._main.label(self._main.id or "")
        self.reload()

    def reload(self) -> None:
        if self._timer:
            self._timer.stop()
        in_background(self, "reading", self._read)

    def action_back(self) -> None:
        self.dismiss("")

    async def _read(self) -> None:
        try:
            self.present(await self._worker.read(self.read))
        except CapybaraError as error:
            self._main.placeholder = safe(str(error))
            self._main.show([], 0)
        self._timer = self.set_timer(_REFRESH_SECONDS, self.reload)
