"""Waits for a child process, and ends it together with the programs that it started."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from capybara_collector.cli.agent.watchdog import GRACE_SECONDS


class Child:
    """A running child process, which leads a process group of its own if `grouped`."""

    def __init__(self, process: asyncio.subprocess.Process, grouped: bool) -> None:
        self._process, self._grouped = process, grouped
        self.timed_out = False

    async def wait(self, stop: asyncio.Event, time_limit: float | None) -> int:
        """Return its exit status. It is ended if `stop` is set, its time is up or this is cancelled."""
        ended, stopped = asyncio.create_task(self._process.wait()), asyncio.create_task(stop.wait())
        try:
            done, _ = await asyncio.wait([ended, stopped], timeout=time_limit, return_when=asyncio.FIRST_COMPLETED)
            self.timed_out = not done
        finally:
            stopped.cancel()
            if not ended.done():
                descendants = self._descendants()
                self._send_to_all(signal.SIGTERM, descendants)
                await asyncio.wait([ended], timeout=GRACE_SECONDS)
                self._send_to_all(signal.SIGKILL, descendants)
            status = await ended
        return status if status >= 0 else 128 - status

    def forward(self, number: int) -> None:
        if self._grouped or number != signal.SIGINT:  # The terminal has sent it Ctrl-C already.
            self._send(number)

    def _descendants(self) -> list[psutil.Process]:
        """The programs that it started which a signal to its group would miss."""
        found = []
        with suppress(psutil.Error):
            for each in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(ProcessLookupError):
                    if os.getpgid(each.pid) != self._process.pid:
                        found.append(each)
        return found

    def _send_to_all(self, number: int, descendants: list[psutil.Process]) -> None:
        self._send(number)
        for each in descendants:
            with suppress(psutil.Error):
                each.send_signal(number)

    def _send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._grouped:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)


def in_foreground() -> bool:
    """Whether this process may read its terminal."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
