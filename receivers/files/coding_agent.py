"""Describes where a coding agent keeps its logs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from capybara_collector.receivers.files.globbing import Glob


@dataclass(frozen=True)
class CodingAgent:
    """A coding agent whose logs can be found on this machine."""

    name: str  # as users type it, and its runs' source
    title: str
    folders: Callable[[], list[Path]]  # which need not exist
    patterns: tuple[str, ...]  # of its logs, relative to each folder
    session_of: Callable[[Path], str] = str  # the same for a session's log and its subagents'; empty if not yet known

    def globs(self) -> list[Glob]:
        return [Glob.below(folder, pattern) for folder in self.folders() for pattern in self.patterns]


def folders_in(variable: str, *defaults: str | Path) -> list[Path]:
    """The comma-separated folders in an environment variable, or else the defaults."""
    listed = [name.strip() for name in os.environ.get(variable, "").split(",") if name.strip()]
    return [Path(name).expanduser() for name in listed or defaults]
