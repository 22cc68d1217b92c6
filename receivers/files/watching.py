"""Watches folders for changed files, using the operating system's notifications."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from capybara_collector.receivers.files.globbing import Glob

_TICK_MS = 500
_GATHER_MS = 150


class Watcher(threading.Thread):
    """A thread that watches one glob. It calls `notify` with the written paths, and whether to look for new files."""

    def __init__(self, pattern: Glob, notify: Callable[[set[str], bool], None], log: logging.Logger) -> None:
        super().__init__(name="watch", daemon=True)
        self._pattern = pattern
        self._notify = notify
        self._log = log
        self._ending = threading.Event()
        self._polling = False

    def end(self) -> None:
        self._ending.set()
        self.join()

    def run(self) -> None:
        while not self._ending.is_set():
            if (folder := self._folder()) is not None:
                try:
                    self._watch(folder)
                except (OSError, RuntimeError) as error:
                    if not (self._polling or isinstance(error, FileNotFoundError)):
                        self._polling = True
                        self._log.warning("cannot watch %s (%s): polling it instead", self._pattern.base, error)
                    self._notify(set(), True)
            self._ending.wait(_TICK_MS / 1000)

    def _folder(self) -> int | None:
        try:
            return self._pattern.base.stat().st_ino
        except OSError:
            return None

    def _watch(self, folder: int) -> None:
        """Watch until the folder is deleted or replaced."""
        from watchfiles import Change, watch  # `import` reads these receivers' settings, and watches nothing

        base, is_first = self._pattern.base, True
        for changes in watch(
            base,
            watch_filter=None,
            debounce=_GATHER_MS,
            stop_event=self._ending,
            rust_timeout=_TICK_MS,
            yield_on_timeout=True,
            recursive=self._pattern.is_deep,
            ignore_permission_denied=True,
        ):
            moved = [Path(path) for change, path in changes if change is not Change.modified]
            # What came before the watch began, or into a new folder before that was watched, raised no event.
            search = is_first or any(self._pattern.could_match(path.name) or path.is_dir() for path in moved)
            is_first = False
            if changes or search:
                self._notify({path for _, path in changes}, search)
            if base in moved or self._folder() != folder:
                return
