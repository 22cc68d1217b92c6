"""The editor for a tool result to replay with."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import TextArea

from capybara_collector.debugger.recording import ToolUse
from capybara_collector.report.safe_text import safe, spelled_out
from capybara_collector.viewer.tui.actions import hint
from capybara_collector.viewer.tui.bars.footer import Footer
from capybara_collector.viewer.tui.bars.lines import Lines

_HINTS = (
    hint("ctrl+s", "screen.replay_edit", "replay with this result"),
    hint("ctrl+z", "focused.undo", "undo"),
    hint("f7", "focused.select_all", "select all"),
    hint("esc", "screen.back", "discard"),
)


class Editor(Screen[str | None]):
    """Edits one tool call's result. The screen's result is the new text, or None if discarded."""

    BINDINGS = [Binding("ctrl+s", "replay_edit")]  # noqa: RUF012

    def __init__(self, use: ToolUse, text: str) -> None:
        super().__init__()
        shown = "\n".join("\t".join(map(spelled_out, line.split("\t"))) for line in text.split("\n"))
        self._use, self._respelled = use, shown != text
        self._heading, self._area = Lines(), TextArea(shown, highlight_cursor_line=False)

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._area, Footer(_HINTS))

    def on_mount(self) -> None:
        use, area = self._use, self._area
        call = [(safe(use.tool, 60), "bold accent"), (f"  {safe(next(iter(use.arguments), ''))}", "dim")]
        failure = [([(f"x {safe(use.failure.message or use.failure.type)}", "error")], ())] if use.failure else []
        self._heading.show((call, ()), *failure)
        area.cursor_blink, area.border_title = False, "what it returns in the replay"
        if use.failure and area.text == use.result:  # An error is replaced rather than corrected.
            area.select_all()
        if self._respelled:
            area.border_subtitle = Text("control characters are escaped, and will be sent escaped")

    def action_replay_edit(self) -> None:
        self.dismiss(self._area.text)

    def action_back(self) -> None:
        self.dismiss()
