"""Warnings that traffic can cause at any rate."""

import logging
import time

_QUIET_SECONDS = 10


class ThrottledLog:
    """Logs each wording at most once in ten seconds, and says how often it was held back."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet: dict[str, tuple[float, int]] = {}

    def warning(self, wording: str, *values: object) -> None:
        until, skipped = self._quiet.get(wording, (0.0, 0))
        if (now := time.monotonic()) < until:
            self._quiet[wording] = until, skipped + 1
            return
        self._quiet[wording] = now + _QUIET_SECONDS, 0
        self._log.warning(wording + (f" (and {skipped} more like it)" if skipped else ""), *values)
