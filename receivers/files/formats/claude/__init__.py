"""Claude Code's session logs. `transcript.ClaudeLog` converts them to spans."""

from capybara_collector.receivers.files.formats.claude.transcript import ClaudeLog

FORMATS = [ClaudeLog]
