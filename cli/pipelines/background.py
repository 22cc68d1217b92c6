"""Runs the default pipeline in a child process, so that it never competes with the interface for the interpreter."""

import json
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from capybara_collector.cli.options import Options
from capybara_collector.cli.signals import outlive_terminal
from capybara_collector.pipeline.telemetry.logs import printable
from capybara_collector.store.location import spelled

_QUIET_SECONDS = 1.0


class Background:
    """The child drains and ends when its standard input closes, which it does however this process ends."""

    def __init__(self, options: Options) -> None:
        chosen = json.dumps([options.db and spelled(options.db), options.no_content, options.otlp])
        # In its own session, where the terminal's signals do not cut its drain short.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.background_child", chosen],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._reports: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._parting: list[str] | None = None  # what it says once the interface is gone
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._child.stdin
        outlive_terminal()
        self._parting = []
        self._child.stdin.close()
        try:
            self._listener.join(_QUIET_SECONDS)
            if self._listener.is_alive():
                _say("judging the open runs; Ctrl-C leaves that to the next start")
                self._listener.join()
        finally:
            self._child.kill()
        for text in self._parting:
            _say(text)

    def reports(self) -> Iterator[list[Any]]:
        """Each is a kind, a text and a transport."""
        return iter(self._reports.get, None)

    def _listen(self) -> None:
        assert self._child.stdout
        explained = False
        for line in self._child.stdout:
            try:
                kind, text, transport = json.loads(line)
            except (ValueError, TypeError):  # a library's own output
                kind, text, transport = "warning", line.decode(errors="replace").strip(), ""
            explained |= kind in ("failed", "shared")
            if self._parting is None:
                self._reports.put([kind, text, transport])
            elif kind in ("warning", "failed"):
                self._parting.append(text)
        code = self._child.wait()
        if not explained:
            self._reports.put(["failed", f"the pipeline has stopped, with status {code}", ""])
        self._reports.put(None)


def _say(text: str) -> None:
    with suppress(OSError):  # The terminal may have gone, and the drain goes on.
        print("capybara:", printable(text), file=sys.stderr)
