"""The overview screen."""

from textual.app import ComposeResult
from textual.binding import Binding

from capybara_collector.store.reader import Reader
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.panes.overview import OverviewPane, Summary, summarise
from capybara_collector.viewer.tui.query import Query
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.screens.across_runs import AcrossRuns

_PERIODS = ("24h", "7d", "30d", "90d", "")  # the last is all time
_HINTS = (
    hint("enter", "focused.choose", "show its runs"),
    hint("←→", "screen.pane(-1)", "choose a bar"),
    hint("[", "screen.period(-1)", "shorter"),
    hint("]", "screen.period(1)", "longer"),
    *EXIT_HINTS,
)


class Overview(AcrossRuns[Summary]):
    """Shows the figures, changes and top problems of the runs that the search's filters match."""

    BINDINGS = [Binding("left_square_bracket", "period(-1)"), Binding("right_square_bracket", "period(1)")]  # noqa: RUF012

    def __init__(self, worker: QueryWorker, search: Query) -> None:
        self._pane = OverviewPane("overview")
        super().__init__(worker, self._pane)
        self._filters = search.filters
        self._period: str | None = "" if search.wanted.since_ns or search.wanted.from_ns else None

    def compose(self) -> ComposeResult:
        yield from (self._pane, Footer(_HINTS))

    def read(self, reader: Reader) -> Summary:
        if self._period is None:
            self._period = "7d" if reader.runs(self._query("7d").wanted, 1) else ""
        return summarise(reader, self._query(self._period))

    def present(self, found: Summary) -> None:
        self._pane.present(found)

    def action_period(self, by: int) -> None:
        if self._period is not None and 0 <= (index := _PERIODS.index(self._period) + by) < len(_PERIODS):
            self._period = _PERIODS[index]
            self.reload()

    def action_pane(self, by: int) -> None:
        self._pane.move_bar(by)

    def action_overview(self) -> None:
        self.action_back()

    def _query(self, period: str) -> Query:
        """Parsed for each reading, so that `since:7d` keeps up with the clock."""
        return Query.parse(self._filters).narrowed({"since": period} if period else {})
