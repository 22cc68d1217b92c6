"""The state of the background pipeline, and the messages that update it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from textual.message import Message

STYLES = {"lost": "warning", "warning": "warning", "failed": "error"}  # by kind of report
_KEPT = 200


@dataclass
class StatusMessage(Message):
    """An event from the pipeline, or a message for the user.

    `reply` is feedback on a key press, `shared` means that another process runs the pipeline, and `failed` that ours
    has ended.
    """

    kind: Literal["listening", "lost", "following", "ready", "shared", "failed", "notice", "warning", "reply"]
    text: str = ""
    transport: str = ""  # or, for `following`, the coding agent


@dataclass
class Status:
    """The pipeline's state, listening addresses and recent messages."""

    state: Literal["viewing", "starting", "ready", "shared", "failed"]
    listening: dict[str, str] = field(default_factory=dict)  # addresses, by transport
    lost: dict[str, str] = field(default_factory=dict)  # why, by transport
    following: dict[str, str] = field(default_factory=dict)  # folders, by coding agent
    messages: deque[StatusMessage] = field(default_factory=lambda: deque(maxlen=_KEPT))

    def take(self, report: StatusMessage) -> bool:
        """Apply a message, and return whether to show it to the user."""
        if report.kind == "listening":
            self.listening[report.transport] = report.text
        elif report.kind == "lost":
            self.lost[report.transport] = report.text
        elif report.kind == "following":
            self.following[report.transport] = report.text
        elif report.kind in ("ready", "shared", "failed"):
            self.state = report.kind
        if report.kind == "failed":
            self.listening, self.following = {}, {}
        if is_kept := report.kind in ("lost", "shared", "failed", "notice", "warning"):
            self.messages.append(report)
        return is_kept or report.kind == "reply"
