"""Completes runs from the store where `detect` knows only part of them.

That happens after `late_window`, when its state was deleted or restored, and when a Kafka worker takes a run over.
"""

from collections.abc import Iterable, Sequence

from capybara_collector.analysis.evaluator import revisable
from capybara_collector.analysis.long_runs import is_too_long
from capybara_collector.analysis.shapes.violations import ShapeDetector
from capybara_collector.pipeline import limits
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.model import Finding, Step
from capybara_collector.pipeline.stored_runs import RunProgress, RunReader, StoredViews


class StoreLookup:
    """What the pipeline's stores have of one group of runs. Its coroutines raise RetryableError."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[RunProgress, RunReader]] = {}

    async def ask(self, stores: Iterable[RunReader], traces: Sequence[str]) -> None:
        """Query each store once, and keep for each run the one that has most of it."""
        for store in stores:
            for trace, progress in (await store.progress(traces)).items():
                if trace not in self._runs or progress.spans > self._runs[trace][0].spans:
                    self._runs[trace] = progress, store

    def has_more(self, trace: str, known: list[Step]) -> bool:
        """Whether the store has spans or log events beyond the `known` ones."""
        if trace not in self._runs or is_too_long(known):
            return False
        stored, _ = self._runs[trace]
        if stored.spans > len({step.span for step in known if not step.event}):
            return True
        return stored.events > 0 and stored.events > len({step.identity for step in known if step.event})

    def received(self, trace: str) -> int:
        """How many of the run's spans and log events the store was sent, repeats included."""
        return self._runs[trace][0].received if trace in self._runs else 0

    async def read(self, trace: str) -> StoredViews | None:
        """The stored run, unless it is too long to evaluate or has just been deleted."""
        progress, store = self._runs[trace]
        if progress.spans + progress.events > limits.MAX_RUN_STEPS:
            return None
        stored = await store.read(trace)
        return stored if len(stored.views) >= progress.spans else None

    def findings(self, trace: str, steps: list[Step], types: set[str]) -> list[Finding]:
        """The run's stored findings of these types, where an evaluation of `steps` may revise them."""
        stored = self._runs[trace][0].findings if trace in self._runs else []
        return [finding for finding in revisable(stored, steps) if finding.type in types] if stored else []


def learned_types() -> set[str]:
    """The types of finding that rest on what one process has learned, so that no other may withdraw them."""
    return {name for name, point in installed("detectors").items() if issubclass(point.load(), ShapeDetector)}
