"""The message banner above the footer."""

from textual.timer import Timer
from textual.widgets import Static

from capybara_collector.report.safe_text import safe
from capybara_collector.viewer.tui.status import STYLES, StatusMessage
from capybara_collector.viewer.tui.styled_text import as_text

_REPLY_SECONDS = 3
_MESSAGE_SECONDS = 30


class Banner(Static):
    """Shows the latest status message until it times out or is clicked."""

    _timer: Timer | None = None

    def say(self, report: StatusMessage) -> None:
        self.update(as_text(self.app, [(safe(report.text), STYLES.get(report.kind, ""))]))
        self.display = True
        if self._timer:
            self._timer.stop()
        self._timer = self.set_timer(_REPLY_SECONDS if report.kind == "reply" else _MESSAGE_SECONDS, self.dismiss)

    def dismiss(self) -> None:
        self.display = False

    def on_click(self) -> None:
        self.dismiss()
