"""The header of the main screen."""

from pathlib import Path

from textual.strip import Strip
from textual.widget import Widget

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.safe_text import safe
from capybara_collector.viewer.tui.status import Status
from capybara_collector.viewer.tui.styled_text import Part, fitted, strip

_STATES = {
    "viewing": ("", "dim"),
    "starting": ("starting…", "dim"),
    "shared": ("another capybara is collecting", "dim"),
    "failed": ("x the pipeline has stopped", "error"),
}


class Header(Widget):
    """Shows the store's name, the pipeline's state and the addresses that it listens on."""

    def __init__(self, store: Location, status: Status) -> None:
        super().__init__()
        self._title, self._status = store.name if isinstance(store, Path) else store.place, status

    def render_line(self, y: int) -> Strip:
        status, width = self._status, self.size.width
        right: list[Part] = [_STATES[status.state]] if status.state in _STATES else []
        if status.state == "ready":
            right += [(f"  ! no {transport}", "warning") for transport in status.lost]
            for transport, address in status.listening.items():
                right += [("  ● ", "tool"), (f"{transport} {safe(address).removeprefix('127.0.0.1')}", "dim")]
            agents = ", ".join(status.following) if len(status.following) < 3 else f"{len(status.following)} agents"
            right += [("  ● ", "tool"), (agents, "dim")] * bool(agents)
        left = [(" capybara", "bold accent"), (f"  {safe(self._title)}", "dim")]
        return strip(self.app, fitted(left, width, [*right, (" ", "")]), width)
