"""What a worker learns from the store about runs that another worker may have had first."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from capybara_collector.analysis.extraction import Extraction
from capybara_collector.analysis.long_runs import is_too_long
from capybara_collector.analysis.reextract import is_whole, reextract
from capybara_collector.analysis.shapes.violations import ShapeDetector
from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.component import Exporter, Recalled
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.limits import MAX_RUN_STEPS
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.telemetry.metrics import Meter
from capybara_collector.processors.detect.run_state import RunState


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
        self, records: Mapping[str, RunState], recalled: Mapping[str, Recalled], is_idle: Mapping[str, bool]
    ) -> set[str]:
        """Add to the records what the stores know beyond them. Returns the runs that are still known only in part."""
        partial = set()
        for trace, stored in recalled.items():
            record = records[trace]
            if stored.findings:
                record.verdict = record.verdict.adopting(stored.findings, self._types)
            if not is_too_long(record.steps) and _lacks_some(record.steps, stored.spans):
                ended = is_idle[trace] or any(step.is_root for step in record.steps)
                if ended and (steps := await self._reread(trace, stored.spans, record.steps)) is not None:
                    record.add(steps)
                else:
                    partial.add(trace)
                    self._partial.add(ended)
        return partial

    async def _reread(self, trace: str, spans: int, steps: list[Step]) -> list[Step] | None:
        """From the text: the stored signals were hashed with another worker's key. What `steps` have needs none."""
        if spans > MAX_RUN_STEPS:
            return None
        known = Tree(steps).by_id
        for exporter in self._exporters:
            views = await exporter.reread(trace)
            wanted = [view for view in views if not _covers(known.get(view.step.span), view.step)]
            if len(views) >= spans and is_whole(wanted):
                return reextract([view for view in views if is_whole([view])], self._extraction)
        return None


def _lacks_some(steps: list[Step], stored_spans: int) -> bool:
    """Of the spans, or of the log events that begin a call, which are sent long before the span of a slow one."""
    spans = {step.span for step in steps if not step.event}
    answered = {step.span for step in steps if step.event and step.outputs} & spans
    return stored_spans > len(spans) or bool(answered and answered - {step.span for step in steps if step.inputs})


def _covers(known: Step | None, stored: Step) -> bool:
    return known is not None and len(known.inputs) >= len(stored.inputs) and len(known.outputs) >= len(stored.outputs)
