"""Detects a hung worker process, and tells it from one that is only busy."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

TICK_SECONDS = 0.5

_STOPPED_SECONDS = 10.0  # by a signal or a debugger
_IDLE_SECONDS = 20.0  # with no use of the CPU: on a lock, a disk or a server
_LONGEST_SECONDS = 300.0
_FORGET_SECONDS = 3600.0


class HungError(Exception):
    """A worker process hung. The message completes the sentence "its process ..."."""


class Watchdog:
    """Decides when a call to a `WorkerProcess` has hung.

    Each kill for slowness doubles the time allowed, until an hour passes without one, so a slow call succeeds in the
    end. The first call has no time limit: it may migrate a store, and no sender waits for it.
    """

    def __init__(self) -> None:
        self._factor = 1.0
        self._killed_at = 0.0
        self._is_first = True
        self._pid = 0
        self._waited = self._idle = self._stopped = self._cpu = 0.0

    @contextmanager
    def watching(self, pid: int) -> Iterator[Callable[[], None]]:
        """Watch one call. Yields a function to call after each tick of waiting, which raises HungError on a hang."""
        if time.monotonic() - self._killed_at > _FORGET_SECONDS + _LONGEST_SECONDS * self._factor:
            self._factor = 1.0
        self._pid = pid
        self._waited = self._idle = self._stopped = 0.0
        yield self._check
        self._is_first = False

    def _check(self) -> None:
        """Count ticks instead of reading the clock, which also runs while this process is suspended."""
        import psutil  # slow to import, and most calls take less than a tick

        with suppress(psutil.Error):
            process = psutil.Process(self._pid)
            cpu, is_stopped = sum(process.cpu_times()[:2]), process.status() in ("stopped", "tracing-stop")
            self._stopped = self._stopped + TICK_SECONDS if is_stopped else 0
            self._idle, self._cpu = self._idle + TICK_SECONDS if cpu == self._cpu else 0, cpu
        self._waited += TICK_SECONDS
        if self._stopped >= _STOPPED_SECONDS:
            raise HungError(f"was suspended for {self._stopped:.0f} s")
        is_slow = self._idle >= _IDLE_SECONDS * self._factor or self._waited >= _LONGEST_SECONDS * self._factor
        if is_slow and not self._is_first:
            self._factor, self._killed_at = self._factor * 2, time.monotonic()
            raise HungError(f"gave no answer in {self._waited:.0f} s")
