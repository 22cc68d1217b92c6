"""The top line: the store, and what is listening."""

from pathlib import Path

from textual.strip import Strip
from textual.widget import Widget

from ..text import safe
from .ink import Part, fitted, strip
from .status import Status

_STATES = {
    "viewing": ("", "dim"),
    "starting": ("starting…", "dim"),
    "shared": ("another capybara is collecting", "dim"),
    "failed": ("x the pipeline has stopped", "error"),
}


class Header(Widget):
    def __init__(self, store: Path, status: Status) -> None:
        super().__init__()
        self._store, self._status = store, status

    def render_line(self, y: int) -> Strip:
        status, width = self._status, self.size.width
        right: list[Part] = [_STATES[status.state]] if status.state in _STATES else []
        if status.state == "ready":
            right += [(f"  ! no {transport}", "warning") for transport in status.lost]
            for transport, address in status.listening.items():
                right += [("  ● ", "tool"), (f"{transport} {safe(address).removeprefix('127.0.0.1')}", "dim")]
            right += [("  ● ", "tool"), ("Claude Code", "dim")] * bool(status.following)
        left = [(" capybara", "bold accent"), (f"  {safe(self._store.name)}", "dim")]
        return strip(self.app, fitted(left, width, [*right, (" ", "")]), width)
