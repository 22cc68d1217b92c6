"""Converts Claude Code's session logs to spans. `transcript.Transcript` is the entry point."""
