"""Converts Claude Code's session logs to spans. `transcript.Transcript` is the entry point."""

from capybara_collector.receivers.files.formats.claude.transcript import Transcript, is_log_line

__all__ = ["Transcript", "is_log_line"]
