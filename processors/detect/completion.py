"""Looks runs up in the store, so that `detect` can complete those that it knows only in part.

That happens after `late_window`, when its state was deleted or restored, and when a Kafka worker takes a run over.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from capybara_collector.analysis.long_runs import is_too_long
from capybara_collector.analysis.shapes.violations import ShapeDetector
from capybara_collector.pipeline import limits
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.stored_runs import RunProgress, RunReader, StoredViews


class StoredCopy(NamedTuple):
    """What one store has of one run."""

    trace: str
    progress: RunProgress
    store: RunReader

    def exceeds(self, known: list[Step]) -> bool:
        """Whether it has more spans or log events than the `known` ones."""
        spans = {step.span for step in known if not step.event}
        events = {step.identity for step in known if step.event}
        return (self.progress.spans > len(spans) or self.progress.events > len(events)) and not is_too_long(known)

    async def read(self) -> StoredViews | None:
        """The whole run, unless it is too long to evaluate or has just been deleted. Raises RetryableError."""
        if self.progress.spans + self.progress.events > limits.MAX_RUN_STEPS:
            return None
        stored = await self.store.read(self.trace)
        return stored if len(stored.views) >= self.progress.spans else None


async def look_up(stores: Iterable[RunReader], traces: Sequence[str]) -> dict[str, StoredCopy]:
    """The fullest stored copy of each run, with one query for each store. Raises RetryableError."""
    copies = [StoredCopy(*each, store) for store in stores for each in (await store.progress(traces)).items()]
    return {copy.trace: copy for copy in sorted(copies, key=lambda copy: copy.progress.spans)}


def learned_types() -> set[str]:
    """The types of finding that rest on what one process has learned, so that no other may withdraw them."""
    return {name for name, point in installed("detectors").items() if issubclass(point.load(), ShapeDetector)}
