"""Turns a run's findings into clues about which call caused it to go wrong."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.store.queries.findings import FindingRow


class Clue(NamedTuple):
    """One weighted reason to suspect a call."""

    call: CallRecord
    weight: float
    reason: str


class _Weights(NamedTuple):
    """How strongly a finding points at each call that it involves."""

    place: float = 0.0  # the call that it is on
    asker: float = 0.0  # the turn that asked for that call
    source: float = 0.0  # the tool or retrieval that is its first evidence


_WEIGHTS = {
    "improvised": _Weights(place=5, source=10),
    "injection_followed": _Weights(place=5, source=10),
    "model_error": _Weights(place=10),
    "run_error": _Weights(source=10),
    "phantom_action": _Weights(place=8),
    "invented_argument": _Weights(place=4, asker=8),
    "unsupported_claim": _Weights(place=6),
    "truncated": _Weights(place=6),
    "no_answer": _Weights(place=4),
    "repeated_action": _Weights(place=1, asker=3),
    "loop": _Weights(place=2, asker=3),
    "failing_tool": _Weights(place=1, asker=2),
    "gave_up": _Weights(place=2, source=3),
    "needs_input": _Weights(place=2),
}
# These endings show that the run was cut short, and say little of why. Nor did a retry that worked do harm.
_WEAK = {("no_answer", "tool_result"), ("no_answer", "step_limit"), ("model_error", "warning")}
_BY_SEVERITY = {"error": _Weights(place=4), "warning": _Weights(place=1), "note": _Weights(place=0.2)}


def clues_of_findings(calls: list[CallRecord], findings: Sequence[FindingRow]) -> Iterator[Clue]:
    # Each span's first call: by name; among those with a span of their own; and among tools and retrievals.
    named = {(call.span, call.name): call for call in reversed(calls)}
    own = {call.span: call for call in reversed(calls) if not call.stand_in}
    tools = {call.span: call for call in reversed(calls) if call.kind != "llm"}
    askers = askers_of(calls)
    for finding in findings:
        weights = _weights(finding)
        source = None
        if weights.source:
            # A call with no span is shown by the turn that read its result, which may be the finding's own.
            source = next((tools[span] for span in (*finding.evidence[:1], finding.span) if span in tools), None)
        tool = "" if source and source.stand_in else finding.tool
        place = named.get((finding.span, tool)) or own.get(finding.span)
        # A call with no span may be reported on the turn that asked for it.
        asker = askers.get(place, place) if place else None
        for call, weight in zip((place, asker, source), weights, strict=True):
            if call and weight:
                yield Clue(call, weight, f"{finding.type}: {finding.summary}")


def _weights(finding: FindingRow) -> _Weights:
    is_weak = (finding.type, finding.rule) in _WEAK or (finding.type, finding.severity) in _WEAK
    if is_weak and finding.rule != "refusal":
        return _BY_SEVERITY["note"]
    return _WEIGHTS.get(finding.type, _BY_SEVERITY[finding.severity])


def askers_of(calls: list[CallRecord]) -> dict[CallRecord, CallRecord]:
    """Map each tool call to the model call that requested it, or else to its agent's latest model call."""
    turns: dict[str, CallRecord] = {}
    latest: dict[str, CallRecord] = {}
    askers = {}
    for call in calls:
        if call.kind == "llm":
            turns[call.step.span] = latest[call.agent] = call
        elif asker := turns.get(call.asked_by) or latest.get(call.agent):
            askers[call] = asker
    return askers
