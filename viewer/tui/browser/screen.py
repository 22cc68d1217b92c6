"""The main screen of the terminal interface."""

from functools import cached_property, partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen
from textual.widget import Widget

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.viewer.tui.actions import EVERY_ACTION
from capybara_collector.viewer.tui.bars.banner import Banner
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.bars.header import Header
from capybara_collector.viewer.tui.bars.prompt import Prompt
from capybara_collector.viewer.tui.browser.inspector import Inspector
from capybara_collector.viewer.tui.browser.run_list import RunList
from capybara_collector.viewer.tui.pages.welcome_and_help import help_page, messages, welcome
from capybara_collector.viewer.tui.panes.detail import DetailPane, LinkFollowed
from capybara_collector.viewer.tui.panes.rows import CursorMoved, Rows, in_background
from capybara_collector.viewer.tui.panes.runs import RunsPane
from capybara_collector.viewer.tui.query import Query
from capybara_collector.viewer.tui.query_worker import QueryWorkers
from capybara_collector.viewer.tui.screens.problems import Problems
from capybara_collector.viewer.tui.screens.text_modal import TextModal
from capybara_collector.viewer.tui.status import Status, StatusMessage

if TYPE_CHECKING:
    from capybara_collector.viewer.tui.browser.compare_actions import CompareActions
    from capybara_collector.viewer.tui.browser.replay_actions import ReplayActions
    from capybara_collector.viewer.tui.browser.scoring import Scoring
    from capybara_collector.viewer.tui.screens.replay import Replayer

_WHILE_EMPTY = [action for action in EVERY_ACTION if action.hint in ("search", "copy", "commands", "help", "quit")]


class Browser(Screen[None]):
    """Lays out the main screen's panes, manages their focus and handles key actions."""

    AUTO_FOCUS = ""
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (140, "wide")]  # noqa: RUF012

    def __init__(
        self, store: Location, status: Status, search: Query, run: int | None, replayer: "Replayer | None", author: str
    ) -> None:
        super().__init__()
        self._store, self._status, self._first = store, status, run
        self._queries = QueryWorkers(store)
        self.runs = RunsPane(self._queries.rows)
        self.inspector = Inspector(self, self._queries)
        self.run_list = RunList(self, self._queries, self.runs, self.inspector, search, self._focus_pane, self._listed)
        self._replayer, self._author = replayer, author
        self._welcome, self._banner, self._prompt = DetailPane("welcome"), Banner(), Prompt()
        self._header, self._footer = Header(store, status), Footer()

    @cached_property
    def _compare_actions(self) -> "CompareActions":
        from capybara_collector.viewer.tui.browser.compare_actions import (
            CompareActions,  # The first screen does not wait for the debugger to load.
        )

        return CompareActions(self.runs, self._queries.analysis, self.run_list.go_to)

    @cached_property
    def _replay_actions(self) -> "ReplayActions":
        from capybara_collector.viewer.tui.browser.replay_actions import ReplayActions

        return ReplayActions(self, self._queries.analysis, self._compare_actions, self._replayer)

    @cached_property
    def _scoring(self) -> "Scoring":
        from capybara_collector.viewer.tui.browser.scoring import Scoring

        return Scoring(self, self._prompt, self._store, self._queries.rows, self._author)

    def compose(self) -> ComposeResult:
        yield self._header
        yield Container(self.runs, *self.inspector.views.values(), self.inspector.detail, id="panes")
        yield from (self._welcome, self._banner, self._prompt, self._footer)

    def on_mount(self) -> None:
        self.set_focus(self.inspector.tree if self._first else self.runs)
        self.app.theme_changed_signal.subscribe(self, lambda _: self.inspector.redraw())
        self.run_worker(partial(self.run_list.follow, self._status, self._first), group="following")  # type: ignore[arg-type]

    def on_unmount(self) -> None:
        self.workers.cancel_all()
        self._queries.close()

    def show_message(self, report: StatusMessage) -> None:
        # The welcome page already shows these two kinds.
        if self._status.take(report) and not (report.kind in ("lost", "shared") and self.has_class("empty")):
            self._banner.say(report)
        self._header.refresh()
        self._show_welcome()

    def on_cursor_moved(self, event: CursorMoved) -> None:
        if event.pane is self.runs and self.runs.selected != self.inspector.key:
            self.inspector.open(self.runs.selected, self.run_list.search)
        elif event.pane is self.inspector.view:
            self.inspector.describe()

    def on_link_followed(self, event: LinkFollowed) -> None:
        self.inspector.go_to(event.position)

    def action_pane(self, by: int) -> None:
        panes = [self.runs, self.inspector.view, self.inspector.detail]
        if self.focused in panes:
            self._focus_pane(panes[(panes.index(self.focused) + by) % len(panes)])  # type: ignore[arg-type]

    def action_zoom(self) -> None:
        self.toggle_class("zoomed")
        self._focus_pane(self.focused)

    def action_view(self, name: str) -> None:
        inspector = self.inspector
        inspector.switch("tree" if inspector.view is inspector.views[name] else name)

    def action_raw(self) -> None:
        self.inspector.raw = not self.inspector.raw
        self.inspector.describe()

    def action_plumbing(self) -> None:
        self.inspector.tree.toggle_plumbing()

    def action_filter_kind(self) -> None:
        self.inspector.next_kind()

    def action_finding(self, toward: int) -> None:
        inspector = self.inspector
        flagged = inspector.run.findings if inspector.run else ()
        ahead = [position for position in flagged if (position - inspector.position) * toward > 0]
        if ahead:
            inspector.go_to(min(ahead, key=lambda position: position * toward))
        else:
            in_background(self, "finding", lambda: self.run_list.next_with_a_finding(toward))

    def action_search_run(self) -> None:
        def search(text: str) -> None:
            self.inspector.search(text)
            self._focus_pane(self.inspector.tree)

        self._prompt.ask("search this run", "a name, or words of a message", self.inspector.phrase, search)

    def action_search_runs(self) -> None:
        example = "words of an answer, or filters: finding:loop service:shop since:1d"
        self._prompt.ask("search all runs", example, self.run_list.search.text, self.run_list.narrow)

    def action_problems(self) -> None:
        self.app.push_screen(Problems(self._queries.analysis), self._list_chosen)

    def action_overview(self) -> None:
        from capybara_collector.viewer.tui.screens.overview import Overview

        self.app.push_screen(Overview(self._queries.analysis, self.run_list.search), self._list_chosen)

    def action_sessions(self) -> None:
        from capybara_collector.viewer.tui.screens.sessions import Sessions

        own = self.inspector.run.row.session if self.inspector.run else ""
        screen = Sessions(self._queries.analysis, self._queries.rows, self.run_list.search, own)
        self.app.push_screen(screen, lambda search: self._list_chosen(search, screen.chosen_run))

    def action_score(self) -> None:
        if key := self.runs.selected:
            self._scoring.ask(key)

    def action_diff(self) -> None:
        if key := self.runs.selected:
            self._compare_actions.diff(key)

    def action_blame(self) -> None:
        if key := self.runs.selected:
            self._compare_actions.blame(key)

    def action_replay(self, edit_first: bool = False) -> None:
        if key := self.runs.selected:
            in_background(self, "asking", lambda: self._replay_actions.replay(key, self.inspector.call, edit_first))

    def action_export(self) -> None:
        if key := self.runs.selected:
            in_background(self, "asking", lambda: self._replay_actions.export(key))

    def action_help(self) -> None:
        self.app.push_screen(TextModal("help", help_page()))

    def action_messages(self) -> None:
        self.app.push_screen(TextModal("pipeline", messages(self._status, self._store)))

    def action_back(self) -> None:
        inspector = self.inspector
        if self._prompt.display:
            self._prompt.close()
            return
        self._banner.dismiss()
        if self.has_class("zoomed"):
            self.action_zoom()
        elif inspector.raw:
            self.action_raw()
        elif inspector.view is not inspector.tree:
            inspector.switch("tree")
        elif inspector.kind or inspector.phrase:
            inspector.kind = ""
            inspector.search("")
        elif self.run_list.search.text:
            self.run_list.narrow("")
        else:
            self.runs.mark(None)
            self._focus_pane(self.runs)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.has_class("empty") or action in ("search_runs", "help", "messages", "back")

    def on_descendant_focus(self) -> None:
        self._focus_pane(self.focused)

    def _focus_pane(self, pane: Widget | None) -> None:
        """Focus a pane and mark it as the one to show when the screen is zoomed."""
        if isinstance(pane, Rows) and (pane is self._welcome) == self.has_class("empty"):
            for each in self.query(Rows):
                each.set_class(each is pane, "current")
            self.set_focus(pane)

    def _list_chosen(self, search: str | None, run: int | None = None) -> None:
        if search:
            self.run_list.narrow(search, run)

    def _listed(self, empty: bool) -> None:
        if empty != self.has_class("empty"):
            self.set_class(empty, "empty")
            self._footer.actions = _WHILE_EMPTY if empty else EVERY_ACTION
            self._footer.refresh()
            if not self._prompt.display:
                self._focus_pane(self._welcome if empty else self.runs)
        self._show_welcome()

    def _show_welcome(self) -> None:
        if self.has_class("empty"):
            self._welcome.present("", list(welcome(self._status, self._store, self.run_list.others)), same=True)
