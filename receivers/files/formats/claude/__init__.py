"""Claude Code's session logs: where they are, and their conversion to spans, which `transcript` does."""

import os
from contextlib import suppress
from pathlib import Path

from capybara_collector.pipeline.jsontext import structure
from capybara_collector.receivers.files.coding_agent import CodingAgent, folders_in
from capybara_collector.receivers.files.format import JsonFormat, Source
from capybara_collector.receivers.files.formats.claude.transcript import Transcript, is_log_line
from capybara_collector.receivers.files.formats.values import Record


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


class ClaudeLog(JsonFormat):
    title = "a Claude Code log"
    agent = CLAUDE_CODE
    needs_replay = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._transcript = Transcript(source.path, source.deduplicator)

    @staticmethod
    def recognises(record: Record) -> bool:
        return is_log_line(record)

    def read(self, record: Record) -> None:
        self._transcript.read(record)

    def send_changes(self, hold_open: bool) -> None:
        for problem in self._transcript.send_changes(self.source.builder, hold_open):
            self.source.report(0, f"a span was left out: {problem}")

    def forget_changes(self) -> None:
        self._transcript.forget_changes()


FORMATS = [ClaudeLog]
