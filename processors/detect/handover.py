"""What a worker learns from the store about runs that another worker may have had first."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from ...analysis.afresh import extract_afresh, is_whole
from ...analysis.extraction import Extraction
from ...analysis.shapes.breaches import ShapeDetector
from ...pipeline.component import Exporter, Recalled
from ...pipeline.discovery import installed
from ...pipeline.model import Step
from ...pipeline.telemetry.metrics import Meter
from .ledger import Record


class Handover:
    def __init__(
        self, exporters: Sequence[Exporter[Any]], types: Iterable[str], extraction: Extraction, meter: Meter
    ) -> None:
        self._exporters = exporters
        self._extraction = extraction
        # These rest on what the other worker had learned, so ours cannot say that they no longer hold.
        learned = {name for name, point in installed("detectors").items() if issubclass(point.load(), ShapeDetector)}
        self._types = set(types) - learned
        self._partial = meter.counter("capybara_partial_runs", "Times that a worker had too little of a run to judge.")

    async def recall(self, traces: Sequence[str]) -> dict[str, Recalled]:
        recalled: dict[str, Recalled] = {}
        for exporter in self._exporters:
            for trace, stored in (await exporter.recall(traces)).items():
                if other := recalled.get(trace):
                    findings = sorted([*other.findings, *stored.findings], key=attrgetter("revision"))
                    stored = Recalled(max(other.spans, stored.spans), findings)
                recalled[trace] = stored
        return recalled

    async def complete(
        self, records: dict[str, Record], recalled: Mapping[str, Recalled], is_idle: Mapping[str, bool]
    ) -> set[str]:
        """Add to the records what the stores know beyond them. Returns the runs that are still known only in part."""
        partial = set()
        for trace, stored in recalled.items():
            record = records[trace]
            if stored.findings:
                record = record._replace(verdict=record.verdict.adopting(stored.findings, self._types))
            if stored.spans > len({step.span for step in record.steps if not step.event}):
                ended = is_idle[trace] or any(step.is_root for step in record.steps)
                if ended and (steps := await self._reread(trace, stored.spans)):
                    record = record._replace(steps=steps + record.steps)
                else:
                    partial.add(trace)
                    self._partial.add(ended)
            records[trace] = record
        return partial

    async def _reread(self, trace: str, spans: int) -> list[Step]:
        """From the text: the stored signals were hashed with another worker's key."""
        for exporter in self._exporters:
            if len(views := await exporter.reread(trace)) >= spans and is_whole(views):
                return extract_afresh(views, self._extraction)
        return []
