"""The sessions screen: a list, and the selected session as a conversation."""

from collections import Counter
from collections.abc import Iterator

from textual.app import ComposeResult
from textual.containers import Container

from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe
from capybara_collector.report.sessions import Exchange, read_session
from capybara_collector.store.aggregate.runs import RunTable
from capybara_collector.store.aggregate.sessions import SessionRow, sessions
from capybara_collector.store.reader import Reader, RunFilter, RunRow
from capybara_collector.viewer.tui.actions import EXIT_HINTS, hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry
from capybara_collector.viewer.tui.panes.detail import DetailPane, LinkFollowed
from capybara_collector.viewer.tui.panes.rows import CursorMoved, Rows, in_background
from capybara_collector.viewer.tui.query import Query
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.screens.across_runs import AcrossRuns
from capybara_collector.viewer.tui.styled_text import Line, fitted

_MOST = 1000
_HINTS = (
    hint("enter", "focused.choose", "show its runs"),
    hint("tab", "screen.pane(1)", "pane"),
    hint("y", "focused.yank", "copy"),
    *EXIT_HINTS,
)

Listed = tuple[SessionRow, RunRow]  # a session and its first run


class SessionsPane(Rows[Listed]):
    """Lists sessions on one line each."""

    def action_choose(self) -> None:
        if self.selected:
            session, first = self.selected
            self.screen.dismiss(Query().narrowed({"session": session.id, "all": "" if first.is_agent else "yes"}).text)

    def value(self, item: Listed) -> str:
        return item[0].id

    def line(self, item: Listed, number: int, width: int) -> Line:
        session, first = item
        mark = ("x ", "bold error") if session.failed_runs else ("! " if session.flagged_runs else "  ", "bold warning")
        runs = f"{session.runs:>4,} {'run ' if session.runs == 1 else 'runs'}"
        figures = f" {runs} {units.cost(session):>9}  {units.local_time(session.last_start_ns)} "
        return fitted([mark, (safe(first.label) or "(unnamed)", "")], width, [(figures, "dim")])


class Sessions(AcrossRuns[tuple[list[Listed], int]]):
    """Lists the sessions that have a run which the search's filters match, the last active first."""

    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (140, "wide")]  # noqa: RUF012

    def __init__(self, worker: QueryWorker, reading: QueryWorker, search: Query, first: str) -> None:
        """It opens on the session `first`, if that is listed."""
        self._list, self._conversation = SessionsPane("sessions"), DetailPane("conversation")
        super().__init__(worker, self._list)
        self._reading, self._filters, self._shown = reading, search.filters, first
        self.chosen_run: int | None = None

    def compose(self) -> ComposeResult:
        yield from (Container(self._list, self._conversation, id="sides"), Footer(_HINTS))

    def read(self, reader: Reader) -> tuple[list[Listed], int]:
        found, total = sessions(RunTable(reader), Query.parse(self._filters).wanted, _MOST)
        firsts = {run.key: run for run in reader.runs(RunFilter(True, keys=tuple(each.first_run for each in found)))}
        return [(each, firsts[each.first_run]) for each in found], total

    def present(self, found: tuple[list[Listed], int]) -> None:
        (listed, total), pane = found, self._list
        count = f"latest {len(listed):,} of {total:,}" if total > len(listed) else f"{total:,}"
        pane.placeholder = f"No {'matching ' * bool(self._filters)}run has a session id."
        pane.label(f"sessions · {count}", [(safe(self._filters), "accent")] * bool(self._filters))
        pane.show_again(listed, 1, self._shown)
        self._read_conversation()

    def on_cursor_moved(self, event: CursorMoved) -> None:
        if event.pane is self._list:
            self._read_conversation()

    def on_link_followed(self, event: LinkFollowed) -> None:
        self.chosen_run = event.position
        self._list.action_choose()

    def action_pane(self, by: int) -> None:
        self.focus_next()

    def action_sessions(self) -> None:
        self.action_back()

    def _read_conversation(self) -> None:
        id = self._list.value(self._list.selected) if self._list.selected else ""
        is_same, self._shown = id == self._shown, id

        async def read() -> None:
            session = await self._reading.read(lambda reader: read_session(reader, id, everything=True))
            exchanges = session.exchanges if session else []
            user = next((each.run.user_id for each in exchanges if each.run.user_id), "")
            title = safe(" · ".join(filter(None, [id, user])))
            self._conversation.present(title, [entry for each in exchanges for entry in _entries(each)], same=is_same)

        in_background(self, "conversation", read)


def _entries(exchange: Exchange) -> Iterator[Entry]:
    run = exchange.run
    facts = [units.duration(run.end_ns - run.start_ns), units.cost(run).strip("-"), labels.scores(run)]
    head = [(units.local_time(run.start_ns), "bold accent"), (f"  {' · '.join(filter(None, facts))}", "dim")]
    yield Entry(head, value=run.id, link=run.key)
    missing = labels.NOT_KEPT if exchange.is_dropped else "(not recorded)"
    yield Entry([("User   ", "bold")], exchange.question or missing, "" if exchange.question else "dim", most=6)
    if tools := [tool + f" x{times}" * (times > 1) for tool, times in Counter(exchange.tools).items()]:
        yield Entry([("Tools  ", "dim")], ", ".join(tools), "dim", most=2)
    yield Entry([("Agent  ", "bold llm")], exchange.answer or missing, "" if exchange.answer else "dim", most=12)
    if run.status == "error":
        yield Entry([("x failed", "error")], link=run.key)
    if run.findings:
        yield Entry([(f"! {safe(', '.join(run.findings))}", "warning")], link=run.key)
    yield BLANK
