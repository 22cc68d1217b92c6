"""The problems screen."""

from textual.app import ComposeResult
from textual.screen import Screen

from capybara_collector.report import units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.problems import Problem
from capybara_collector.store.reader import Reader
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.panes.rows import Rows, in_background
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.styled_text import Line, fitted

_REFRESH_SECONDS = 10
_HINTS = (
    hint("enter", "focused.choose", "show its runs"),
    hint("y", "focused.yank", "copy its fingerprint"),
    *EXIT_HINTS,
)


class ProblemsPane(Rows[Problem]):
    """Lists problems on two lines each: their figures, and the latest summary."""

    def action_choose(self) -> None:
        if self.selected:
            self.screen.dismiss(self.value(self.selected))

    def value(self, problem: Problem) -> str:
        return problem.latest.fingerprint

    def line(self, problem: Problem, number: int, width: int) -> Line:
        latest = problem.latest
        if number:
            return fitted([(f"  {safe(latest.summary)}", "dim")], width)
        severity = (f"{problem.severity:9}", "error" if problem.severity == "error" else "dim")
        left = [(f"! {safe(latest.type):18} ", "bold warning"), severity]
        left += [(f"{safe(latest.service)} " * bool(latest.service), ""), (safe(latest.tool), "dim")]
        left += [(f"  new in {safe(problem.first.version)}", "accent")] * problem.new
        runs = f" {problem.runs:,} {'run ' if problem.runs == 1 else 'runs'}"
        figures = f" {units.share(problem.share):>4} {units.waste(problem.wasted_usd):>8}"
        figures += f"  {units.local_time(latest.time_ns)} "
        return fitted(left, width, [(runs, ""), (figures, "dim")])


class Problems(Screen[str]):
    """Lists findings grouped across runs, most urgent first. Its result is the chosen problem's fingerprint."""

    def __init__(self, worker: QueryWorker) -> None:
        super().__init__()
        self._worker = worker
        self._pane = ProblemsPane("problems")

    def compose(self) -> ComposeResult:
        yield from (self._pane, Footer(_HINTS))

    def on_mount(self) -> None:
        self._pane.placeholder = "Ranking the findings…"
        self._pane.label("problems")
        in_background(self, "problems", self._read)

    def action_back(self) -> None:
        self.dismiss("")

    action_problems = action_back

    async def _read(self) -> None:
        problems = await self._worker.read(_problems)
        pane, fingerprints = self._pane, [problem.latest.fingerprint for problem in problems]
        chosen = pane.selected and pane.value(pane.selected)
        pane.placeholder = "No findings."
        pane.label(f"problems · {len(problems):,}", [("runs affected · share · wasted · last seen", "dim")])
        pane.show(problems, fingerprints.index(chosen) if chosen in fingerprints else 0, 2, steady=True)
        self.set_timer(_REFRESH_SECONDS, lambda: in_background(self, "problems", self._read))


def _problems(reader: Reader) -> list[Problem]:
    from capybara_collector.store.aggregate.problems import problems

    return problems(reader, None, FindingFilter(muted=False))
