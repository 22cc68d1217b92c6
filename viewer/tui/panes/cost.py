"""The cost waterfall chart."""

from capybara_collector.report import costs, units
from capybara_collector.report.safe_text import safe
from capybara_collector.viewer.tui.open_run import OpenRun
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry, heading
from capybara_collector.viewer.tui.panes.spans import SpanPane
from capybara_collector.viewer.tui.styled_text import Line, fitted, legend, length, stacked

_SERIES = ("llm", "dim", "retrieval", "tool")
_NAMES_FROM = 50  # the pane's width


class CostPane(SpanPane):
    """Draws a bar for each billed call in a run, most expensive first."""

    def __init__(self) -> None:
        super().__init__("cost")
        self.placeholder = "No call in this run reports its usage."
        self._charges: dict[int, costs.Charge] = {}
        self._most = 1.0

    def open(self, run: OpenRun, position: int) -> None:
        self.run, row = run, run.row
        charges = costs.ranked(run.tree.stored.run)
        self._charges = {run.positions[charge.step.span]: charge for charge in charges}
        self._most = max((charge.share for charge in charges), default=0) or 1
        total = units.cost(row)
        self.label(f"cost · {total}", legend(self.app, costs.PARTS, _SERIES, [*map(self._bar, charges)]))
        positions = list(self._charges)
        self.show(positions, self.index_of(positions, position))

    def line(self, position: int, number: int, width: int) -> Line:
        charge = self._charges[position]
        price = ("unpriced", "dim") if charge.usd is None else (units.dollars(charge.usd), "")
        figures = [(f" {price[0]:>8}", price[1]), (f" {charge.share:4.0%}", "dim")]
        left = [(f"#{charge.turn}".rjust(len(str(len(self.items))) + 1) + " ", "dim")]
        if width >= _NAMES_FROM:
            left += [*fitted([(safe(charge.step.model or charge.step.name), "")], width // 3), (" ", "")]
        room = max(width - length(left) - length(figures), 1)
        return [*left, *stacked(self.app, self._bar(charge), _SERIES, room), *figures]

    def _bar(self, charge: costs.Charge) -> list[float]:
        return [part * charge.share / self._most for part in charge.parts]

    def detail_header(self, position: int) -> list[Entry]:
        charge = self._charges[position]
        tokens = costs.token_parts(charge.step)
        entries = [heading(f"Call {charge.turn:,} of {len(self.items):,}")]
        for name, style, count, part in zip(costs.PARTS, _SERIES, tokens, charge.parts, strict=True):
            price = "" if charge.usd is None else units.dollars(charge.usd * part)
            entries += [Entry([(f"{name:12}", style), (f"{count:>11,} tokens {price:>9}", "")])] * bool(count)
        return [*entries, BLANK]
