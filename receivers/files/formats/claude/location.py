"""Where Claude Code keeps its logs."""

import os
from contextlib import suppress
from pathlib import Path

from capybara_collector.pipeline.jsontext import structure
from capybara_collector.receivers.files.coding_agent import CodingAgent, folders_in


def projects_in(root: Path) -> Path:
    return root if root.name == "projects" else root / "projects"


def _folders() -> list[Path]:
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")
    return list(map(projects_in, folders_in("CLAUDE_CONFIG_DIR", config / "claude", "~/.claude")))


def _session_of(path: Path) -> str:
    for folder in path.parents:
        if folder.name == "subagents":
            return folder.parent.name
    if not path.name.startswith("agent-"):
        return path.stem
    with suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        if isinstance(line := structure(file.readline()), dict):
            return str(line.get("sessionId") or "")
    return ""


CLAUDE_CODE = CodingAgent("claude", "Claude Code", _folders, ("**/*.jsonl",), _session_of)
