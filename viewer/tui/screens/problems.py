"""The problems screen."""

from textual.app import ComposeResult

from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.problems import Problem
from capybara_collector.store.reader import Reader
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.panes.problems import ProblemsPane
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.screens.across_runs import AcrossRuns

_HINTS = (
    hint("enter", "focused.choose", "show its runs"),
    hint("y", "focused.yank", "copy its fingerprint"),
    *EXIT_HINTS,
)


class Problems(AcrossRuns[list[Problem]]):
    """Lists findings grouped across runs, most urgent first."""

    def __init__(self, worker: QueryWorker) -> None:
        self._pane = ProblemsPane("problems")
        super().__init__(worker, self._pane)

    def compose(self) -> ComposeResult:
        yield from (self._pane, Footer(_HINTS))

    def read(self, reader: Reader) -> list[Problem]:
        from capybara_collector.store.aggregate.problems import problems

        return problems(reader, None, FindingFilter(muted=False))

    def present(self, found: list[Problem]) -> None:
        self._pane.present(found)

    def action_problems(self) -> None:
        self.action_back()
