"""The `claude` receiver, which follows Claude Code's session logs alone, in folders that you choose."""

from dataclasses import replace
from pathlib import Path

from capybara_collector.receivers.files.coding_agent import CodingAgent
from capybara_collector.receivers.files.formats.claude.location import CLAUDE_CODE, projects_in
from capybara_collector.receivers.files.sessions.receiver import SessionReceiver, SessionSettings


class ClaudeSettings(SessionSettings):
    """Where Claude Code's logs are, and how far back to read."""

    directories: list[Path] = []  # noqa: RUF012
    """Claude Code's folders, which need not exist yet.

    The default is the comma-separated `$CLAUDE_CONFIG_DIR`, or else both `~/.config/claude` and `~/.claude`.
    """

    def followed(self) -> list[CodingAgent]:
        folders = [projects_in(root.expanduser()) for root in self.directories]
        return [replace(CLAUDE_CODE, folders=lambda: folders) if folders else CLAUDE_CODE]


class ClaudeReceiver(SessionReceiver[ClaudeSettings]):
    """Follows Claude Code's session logs. A session is a run."""

    settings_type = ClaudeSettings
