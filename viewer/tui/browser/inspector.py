"""The controller for the panes that show one run."""

import re
from collections.abc import Hashable

from textual.widget import Widget

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.debugger.context import Window, windows
from capybara_collector.debugger.explain import explain, has_explanation
from capybara_collector.debugger.explain.explanation import Explanation
from capybara_collector.report import units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.viewer.tui.open_run import OVERVIEW, OpenRun, RunVersion, identity
from capybara_collector.viewer.tui.pages.run import page
from capybara_collector.viewer.tui.panes.context import ContextPane
from capybara_collector.viewer.tui.panes.cost import CostPane
from capybara_collector.viewer.tui.panes.detail import DetailPane
from capybara_collector.viewer.tui.panes.rows import in_background
from capybara_collector.viewer.tui.panes.spans import SpanPane
from capybara_collector.viewer.tui.panes.tree import TreePane
from capybara_collector.viewer.tui.query import Query, pattern_of
from capybara_collector.viewer.tui.query_worker import QueryWorkers

KINDS = ("llm", "tool", "retrieval", "agent", "other")
_FIRST_CAPTIONS = 40


class Inspector:
    """Tracks the open run, view and selected span, and keeps the tree, cost, context and detail panes in sync."""

    def __init__(self, owner: Widget, queries: QueryWorkers) -> None:
        self._owner, self._queries = owner, queries
        self.tree, self.cost, self.context = TreePane(queries.run), CostPane(), ContextPane()
        self.views: dict[str, SpanPane] = {"tree": self.tree, "cost": self.cost, "context": self.context}
        self.view: SpanPane = self.tree
        self.detail = DetailPane("detail")
        self.key: int | None = None  # of the run that is open, or opening
        self.run: OpenRun | None = None
        self.position = OVERVIEW
        self.raw = False
        self.kind = ""
        self.phrase = ""  # searched for in this run
        self._matches: set[Hashable] | None = None
        self._search_pattern: re.Pattern[str] | None = None  # searched for in all runs

    def open(self, key: int | None, search: Query, toward: int = 0, call: CallRecord | None = None) -> None:
        """Load a run and select `call`, the search match or the worst finding.

        With `toward` 1 or -1, select the first or last finding instead.
        """
        self.key, self._search_pattern = key, pattern_of(search.phrase)

        def read(reader: LiveReader) -> tuple[OpenRun | None, int]:
            if key is None or not (version := RunVersion.read(reader, key)):
                return None, OVERVIEW
            run = OpenRun(reader, version)
            position = run.initial_position(search.wanted.problem)
            if call:
                position = run.position_of(call)
            elif toward and run.findings:
                position = (min if toward > 0 else max)(run.findings)
            elif self._search_pattern:
                position = run.first_match(self._search_pattern)
            _caption_around(run, position)
            return run, position

        async def load() -> None:
            self.run, self.position = await self._queries.run.read(read)
            self.phrase, self._matches = "", None
            self._list(same=False)

        in_background(self._owner, "run", load)

    def open_at(self, key: int, search: Query, call: CallRecord) -> None:
        self.kind = ""
        self.switch("tree")
        self.open(key, search, call=call)

    @property
    def call(self) -> Hashable:
        """The identity of the selected tool call, if one is selected."""
        run = self.run
        call = run.tree.call_of(run.node(self.position)) if run and run.row.key == self.key and self.position else None
        return identity(call) if call else None

    async def refresh_from_store(self) -> None:
        """Reload the open run if it has changed, keeping the selection."""
        if not (old := self.run) or old.row.key != self.key:
            return

        def read(reader: LiveReader) -> OpenRun | None:
            if not (version := RunVersion.read(reader, old.row.key)) or version == old.version:
                return None
            _caption_around(run := OpenRun(reader, version), self.position)
            return run

        if (run := await self._queries.run.read(read)) and self.run is old:
            tree_row = old.tree_rows.get(self.position)
            self.position = run.positions.get(identity(tree_row.node), OVERVIEW) if tree_row else OVERVIEW
            self.run = run
            self._list(same=True)
            if self.phrase:
                self.search(self.phrase, same=True)

    def redraw(self) -> None:
        self._list(same=True)

    def switch(self, name: str) -> None:
        before, self.view = self.view, self.views[name]
        for view in self.views.values():
            view.display = view is self.view
        if before.has_focus or self.view is not self.tree:
            self._owner.screen.set_focus(self.view)
        if name == "cost":
            self.position = OVERVIEW  # not a call, so the first row is selected
        self._list(same=False)

    def go_to(self, position: int) -> None:
        if position not in self.view.items:
            self.position, self.kind, self.phrase, self._matches = position, "", "", None
            self.switch("tree")
        self.view.move_to(self.view.items.index(position))

    def next_kind(self) -> None:
        present = {step.kind for step in self.run.tree.stored.steps} if self.run else set()
        if self.run and self.run.row.tool_calls:
            present.add("tool")
        later = KINDS[KINDS.index(self.kind) + 1 :] if self.kind else KINDS
        self.kind = next((kind for kind in later if kind in present), "")
        self.switch("tree")

    def search(self, phrase: str, same: bool = False) -> None:
        run, pattern = self.run, pattern_of(phrase)

        async def find() -> None:
            matches = None
            if run and pattern:
                self.tree.label("spans · searching…")
                # On a copy of the run, so that the panes can go on reading theirs.
                matches = await self._queries.analysis.read(
                    lambda reader: set(OpenRun(reader, run.version).matches(pattern))
                )
            if run is self.run:
                self.phrase, self._matches = phrase.strip(), matches
                self._list(same)

        if not same:
            self.switch("tree")
        in_background(self._owner, "search", find)

    def describe(self, same: bool = False) -> None:
        """Show the selected span in the detail pane."""
        view, position, raw = self.view, self.view.selected, self.raw
        self.position = self.position if position is None else position
        run, detail_header = (None, []) if position is None else (view.run, view.detail_header(position))

        async def read() -> None:
            title, entries = "", detail_header
            if run and position is not None:
                title, rest = await self._queries.run.read(run.reading(lambda: page(run, position, raw)))
                entries = detail_header + rest
            self.detail.present(title, entries, pattern_of(self.phrase) or self._search_pattern, same)

        in_background(self._owner, "detail", read)

    def _list(self, same: bool) -> None:
        if not (run := self.run):
            self.view.placeholder = ""
            self.view.label("")
            self.view.show([], 0)
        elif self.view is self.tree:
            self.tree.open(run, self.position, self.kind, self._matches, same)
            self._label_tree(run)
        elif self.view is self.cost:
            self.cost.open(run, self.position)
        else:
            self._list_windows(run, same)
            return
        self.describe(same)

    def _label_tree(self, run: OpenRun) -> None:
        row = run.row
        if narrowing := [f"kind:{self.kind}"] * bool(self.kind) + [f"/{safe(self.phrase)}"] * bool(self.phrase):
            self.tree.label(
                f"spans · {len(self.tree.items):,} of {len(run.tree_rows):,}", [(" ".join(narrowing), "accent")]
            )
            return
        took, cost = units.duration(row.end_ns - row.start_ns), units.cost(row)
        self.tree.label(f"spans · {row.spans:,}", [(f"{took} · {cost}".removesuffix(" · -"), "dim")])

    def _list_windows(self, run: OpenRun, same: bool) -> None:
        def analysis(reader: LiveReader) -> tuple[list[Window], Explanation | None]:
            stored = reader.load(run.row.key)
            return windows(stored), explain(stored) if has_explanation(stored) else None

        async def read() -> None:
            found = await self._queries.analysis.read(analysis)
            if run is self.run and self.view is self.context:
                self.context.open(run, self.position, *found)
                self.describe(same)

        if not same:
            self.context.wait()
        in_background(self._owner, "context", read)


def _caption_around(run: OpenRun, position: int) -> None:
    """Load the captions near `position` ahead of time, so that the tree's first frame is complete."""
    for each in range(position - _FIRST_CAPTIONS, position + _FIRST_CAPTIONS):
        if each in run.tree_rows:
            run.caption(each)
