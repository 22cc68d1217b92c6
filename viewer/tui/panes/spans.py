"""The base class of the tree, cost and context panes."""

from capybara_collector.pipeline.model import Step
from capybara_collector.viewer.tui.open_run import OpenRun
from capybara_collector.viewer.tui.pages.entries import Entry
from capybara_collector.viewer.tui.panes.rows import Rows


class SpanPane(Rows[int]):
    """A pane whose items are span positions in `run`."""

    run: OpenRun

    def detail_header(self, position: int) -> list[Entry]:
        """Return the entries to put at the top of the detail pane while this pane is shown."""
        return []

    def index_of(self, items: list[int], position: int) -> int:
        return items.index(position) if position in items else 0

    def value(self, position: int) -> str:
        if position not in self.run.tree_rows:
            return self.run.row.id
        node = self.run.node(position)
        return node.own_id or node.span if isinstance(node, Step) else node.call_id
