"""Claude Code's session logs."""

from .transcript import Transcript, is_log_line

__all__ = ["Transcript", "is_log_line"]
