"""The `claude` receiver, which follows Claude Code's session logs."""

import time
from pathlib import Path

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.durations import format_duration
from capybara_collector.pipeline.settings import Duration, Settings
from capybara_collector.receivers.files.file_status import Files
from capybara_collector.receivers.files.following import FollowingReceiver
from capybara_collector.receivers.files.formats.claude import CLAUDE_CODE, projects_in
from capybara_collector.receivers.files.globbing import Glob


class ClaudeSettings(Settings):
    """Where Claude Code's logs are, and how far back to read."""

    directories: list[Path] = []  # noqa: RUF012
    """Claude Code's folders, which need not exist yet.

    The default is the comma-separated `$CLAUDE_CONFIG_DIR`, or else both `~/.config/claude` and `~/.claude`.
    """

    since: Duration | None = None
    """Read only the sessions active this recently, each in full and with its subagents.

    By default all are read; the default pipeline sets `24h`.
    """

    def folders(self) -> list[Path]:
        return [projects_in(root.expanduser()) for root in self.directories] or CLAUDE_CODE.folders()


class ClaudeReceiver(FollowingReceiver[ClaudeSettings]):
    """Follows Claude Code's session logs. A session is a run."""

    settings_type = ClaudeSettings
    data_types = frozenset({DataType.TRACES})

    async def start(self) -> None:
        self._cutoff = 0 if self.settings.since is None else time.time() - self.settings.since
        self._sessions: dict[str, str] = {}
        await super().start()

    def patterns(self) -> list[Glob]:
        return [Glob(folder, "**/*.jsonl") for folder in self.settings.folders()]

    def select(self, files: Files, is_first: bool) -> Files:
        if self._cutoff:
            active = {self._session_of(path) for path, status in files.items() if status.modified / 1e9 >= self._cutoff}
            files = {path: status for path, status in files.items() if self._session_of(path) in active}
        if files and is_first:
            since = self.settings.since
            self.log.info(
                "reading Claude Code's sessions%s from %s. To stop that, run a pipeline without the claude receiver",
                "" if since is None else f" of the last {format_duration(since)}",
                " and ".join(str(folder) for folder in self.settings.folders() if folder.is_dir()),
            )
        return files

    def unknown(self, path: str, problem: str) -> None:
        self.log.debug("%s: %s", path, problem)  # Claude Code keeps other files beside its logs

    def _session_of(self, path: str) -> str:
        if path not in self._sessions and (session := CLAUDE_CODE.session_of(Path(path))):
            self._sessions[path] = session
        return self._sessions.get(path, path)
