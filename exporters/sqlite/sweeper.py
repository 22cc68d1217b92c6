"""Decides when retention has work to do."""

import time
from collections.abc import Iterator

from ...store import words
from ...store.database import bytes_used, empty_log
from ...store.retention import Pruner, has_expired
from ...store.writer import Writer
from .settings import Retention

# A sweep rebuilds part of the search index, so it waits until it has a tenth of the store, or an hour, to delete.
_SLACK = 0.1
_MAX_SLACK_SECONDS = 3600
_READER_PATIENCE = 0.05


class Sweeper:
    def __init__(self, writer: Writer, limits: Retention) -> None:
        self._writer, self._limits = writer, limits
        self._steps: Iterator[None] | None = None
        self._log_has_deleted_text = False

    def step(self) -> bool:
        """Do a little, if anything is due. True if there is more."""
        steps, self._steps = self._steps or self._sweep(), None
        for _ in steps:
            self._steps = steps
            return True
        return False

    def _sweep(self) -> Iterator[None]:
        db, age, size = self._writer.db, self._limits.max_age, (self._limits.max_size_mib or 0) * 2**20
        overdue = age and has_expired(db, _ago(age + min(age * _SLACK, _MAX_SLACK_SECONDS)))
        crowded = 0 < size < bytes_used(db)
        if overdue or crowded or words.is_stale(db):
            self._log_has_deleted_text = True
            target = int(size * (1 - _SLACK)) if crowded else None
            yield from Pruner(self._writer).prune(_ago(age) if age else 0, target)
        if self._log_has_deleted_text:
            self._log_has_deleted_text = not empty_log(db, _READER_PATIENCE)


def _ago(seconds: float) -> int:
    return int(max(time.time() - seconds, 0) * 1e9)
