"""What a worker learns from the store about runs that another worker may have had first."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...analysis.run import Run
from ...analysis.shapes.breaches import ShapeDetector
from ...pipeline.component import Exporter, Recalled
from ...pipeline.discovery import installed
from ...pipeline.metrics import Meter
from .verdict import Verdict


class Handover:
    def __init__(self, exporters: Sequence[Exporter[Any]], types: Iterable[str], meter: Meter) -> None:
        self._exporters = exporters
        # These rest on what the other worker had learned, so ours cannot say that they no longer hold.
        learned = {name for name, point in installed("detectors").items() if issubclass(point.load(), ShapeDetector)}
        self._types = set(types) - learned
        self._partial = meter.counter(
            "capybara_partial_runs", "Times that a worker had too little of a run to judge it."
        )

    async def recall(self, traces: Sequence[str]) -> dict[str, Recalled]:
        recalled: dict[str, Recalled] = {}
        for exporter in self._exporters:
            for trace, stored in (await exporter.recall(traces)).items():
                if other := recalled.get(trace):
                    stored = Recalled(max(other.spans, stored.spans), [*other.findings, *stored.findings])
                recalled[trace] = stored
        return recalled

    def verdict(self, own: Verdict, stored: Recalled) -> Verdict:
        return (
            own.adopting(sorted(stored.findings, key=lambda each: each.revision), self._types)
            if stored.findings
            else own
        )

    def is_partial(self, run: Run, stored: Recalled, ended: bool) -> bool:
        """The stored signals cannot fill the gap: they were hashed with another worker's key."""
        partial = stored.spans > len(run.tree.steps)
        self._partial.add(partial and ended)
        return partial
