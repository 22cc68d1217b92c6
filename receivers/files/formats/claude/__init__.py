"""Claude Code's session logs."""

from capybara_collector.receivers.files.formats.claude.transcript import Transcript, is_log_line

__all__ = ["Transcript", "is_log_line"]
