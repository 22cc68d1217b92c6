"""Enforces a store exporter's retention limits in the background."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from capybara_collector.store.retention import erasures
from capybara_collector.store.retention.disk_reserve import fit_log_to_reserve, keep_reserve
from capybara_collector.store.retention.pruner import Pruner, has_expired
from capybara_collector.store.write.writer import Writer

# A sweep may rebuild part of the search index, so it waits until it has a tenth of the store, or an hour, to delete.
_SLACK = 0.1
_MAX_SLACK_SECONDS = 3600
_READER_TIMEOUT = 0.05
_FIRST_SUBSCRIBER_SECONDS = 60  # a pipeline's first sweep can come before the store knows of its state folder


class Limits(NamedTuple):
    """The retention limits: the greatest age of a run, and the greatest size of the store."""

    seconds: float | None
    size: int  # bytes, or 0


class Sweeper:
    """Prunes the store when it is past its limits, and purges what was deleted from its index and log."""

    def __init__(self, writer: Writer, limits: Limits) -> None:
        self._writer, self._limits = writer, limits
        self._steps: Iterator[None] | None = None
        self._log_has_deleted_text = False

    def step(self) -> bool:
        """Run one step of pruning, if any is due. Returns whether work remains."""
        steps, self._steps = self._steps or self._sweep(), None
        for _ in steps:
            self._steps = steps
            return True
        return False

    def _sweep(self) -> Iterator[None]:
        db, (age, size) = self._writer.db, self._limits
        keep_reserve(db.location)
        fit_log_to_reserve(db)
        overdue = age and has_expired(db, _ago(age + min(age * _SLACK, _MAX_SLACK_SECONDS)))
        too_large = size and size < db.bytes_used()
        if overdue or too_large or db.has_deleted_words():
            self._log_has_deleted_text = True
            target = int(size * (1 - _SLACK)) if too_large else None
            yield from Pruner(self._writer).prune(_ago(age) if age else 0, target)
            erasures.forget_pruned(db, _ago(_FIRST_SUBSCRIBER_SECONDS))
        if self._log_has_deleted_text:
            self._log_has_deleted_text = not db.checkpoint(_READER_TIMEOUT)


def _ago(seconds: float) -> int:
    return int(max(time.time() - seconds, 0) * 1e9)
