"""The context window chart."""

from capybara_collector.debugger.context import SECTIONS, Window
from capybara_collector.debugger.explain.explanation import Explanation
from capybara_collector.report import units
from capybara_collector.viewer.tui.open_run import OVERVIEW, OpenRun
from capybara_collector.viewer.tui.pages import explained
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry, heading
from capybara_collector.viewer.tui.panes.spans import SpanPane
from capybara_collector.viewer.tui.styled_text import Line, fitted, legend, length, stacked

_SERIES = ("retrieval", "accent", "llm", "tool", "faint")


class ContextPane(SpanPane):
    """Draws a stacked bar of each turn's context window, and marks where history was dropped."""

    def __init__(self) -> None:
        super().__init__("context")
        self._windows: dict[int, tuple[int, Window]] = {}
        self._peak = 0
        self._agents = 0
        self._explanation: Explanation | None = None  # has the first row

    def wait(self) -> None:
        self.placeholder = "Reading the run…"
        self.label("context")
        self.show([], 0)

    def open(self, run: OpenRun, position: int, windows: list[Window], explanation: Explanation | None) -> None:
        self._explanation = explanation
        self.run, self.placeholder = run, "No model call in this run recorded its input."
        known = [window for window in windows if window.step.span in run.positions]
        self._windows = {run.positions[window.step.span]: (turn, window) for turn, window in enumerate(known, 1)}
        self._peak = max((window.tokens for window in known), default=0)
        self._agents = max((window.conversation for window in known), default=0)
        drops = sum(window.dropped for window in known)
        title = ["context", self._peak and f"peak {units.amount(self._peak)}", drops and units.plural(drops, "drop")]
        self.label(
            " · ".join(map(str, filter(None, title))), legend(self.app, SECTIONS, _SERIES, [*map(self._bar, known)])
        )
        positions, heights = list(self._windows), [1 + window.dropped for window in known]
        if explanation:
            positions, heights = [OVERVIEW, *positions], [1, *heights]
        self.show(positions, self.index_of(positions, position), heights)

    def line(self, position: int, number: int, width: int) -> Line:
        if self._explanation and position == OVERVIEW:
            return fitted(explained.summary(self._explanation), width)
        turn, window = self._windows[position]
        left = [(f"#{turn}".rjust(len(str(len(self.items))) + 1) + " ", "dim")]
        if self._agents > 1:
            left.append((f"agent {window.conversation:<{len(str(self._agents))}} ", "dim"))
        if window.dropped and not number:
            return fitted([(" " * length(left), ""), (f"▼ {_drop(window)}", "warning")], width)
        tokens = [(f" {'~' * window.estimated + units.amount(window.tokens):>7}", "")]
        room = max(width - length(left) - length(tokens), 1)
        return [*left, *stacked(self.app, self._bar(window), _SERIES, room), *tokens]

    def _bar(self, window: Window) -> list[float]:
        return [window.sections[name] / self._peak for name in SECTIONS]

    def detail_header(self, position: int) -> list[Entry]:
        if self._explanation and position == OVERVIEW:
            return list(explained.entries(self._explanation))
        turn, window = self._windows[position]
        entries = [heading(f"Turn {turn:,}: {'about ' * window.estimated}{window.tokens:,} tokens in the window")]
        entries += [Entry(text=_drop(window), style="warning")] * window.dropped
        for name, style in zip(SECTIONS, _SERIES, strict=True):
            if tokens := window.sections[name]:
                figures = f"{'~' + units.amount(tokens):>8} {tokens / window.tokens:5.0%}"
                entries.append(Entry([(f"{name:12}", "dim" if style == "faint" else style), (figures, "")]))
        return [*entries, BLANK]


def _drop(window: Window) -> str:
    tokens = f"{units.amount(window.dropped_tokens)} tokens" if window.dropped_tokens else ""
    messages = units.plural(window.dropped_messages, "message") if window.dropped_messages else ""
    return f"dropped {', '.join(filter(None, [tokens, messages]))}"
