"""Reports runs, calls, findings, tokens and dollars as metrics. A run remembers what it added, so none counts twice.

Names that start with `gen_ai` are those of OpenTelemetry's semantic conventions, as Prometheus spells them.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.calls.identity import counts_of, duration, is_unique
from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Finding, Step
from capybara_collector.pipeline.telemetry.metrics import Meter
from capybara_collector.processors.detect.origin import Origin

T = TypeVar("T")

# Amounts by measure and then by key: model and service for spending, and ids for findings and calls.
Counted = dict[str, dict[tuple[str, ...], float]]
# Adds an amount to a counter, or observations to a histogram, under these label values.
_Record = Callable[[Any, tuple[str, ...]], None]

_TOKENS = ("input", "output", "cache_read", "cache_write")
_SOURCE = ("service", "version", "environment")
_MODEL_CALL_LABELS = attrgetter("model", "provider", "failed", "service", "version")
_STATUS = {False: "ok", True: "error"}
# The bucket boundaries that the conventions advise.
_CALL_SECONDS = tuple(0.01 * 2**n for n in range(14))
_RUN_SECONDS = tuple(0.1 * 2**n for n in range(13))
_TOKEN_COUNTS = tuple(4**n for n in range(14))
_REMEMBERED_CALLS = 25_000  # at least; twice as many at most


class MetricsUpdate(NamedTuple):
    """What one evaluation of a run adds to the metrics."""

    counted: Counted  # of the run, once the additions are made
    additions: list[tuple[_Record, float | Sequence[float], tuple[str, ...]]]

    def apply(self) -> None:
        """Add to the metrics. Call it once `counted` is saved: an evaluation that fails before then is repeated."""
        for record, amount, labels in self.additions:
            record(amount, labels)


class _RecentCalls:
    """Remembers which run first described each recent model call, by the provider's id and the token counts."""

    def __init__(self) -> None:
        self._newer: dict[int, str] = {}
        self._older: dict[int, str] = {}

    def is_own(self, trace: str, step: Step) -> bool:
        if not (id := step.response_id or step.request_id):
            return True
        if len(self._newer) >= _REMEMBERED_CALLS:
            self._newer, self._older = {}, self._newer
        key = hash((id, counts_of(step)))
        return self._newer.setdefault(key, self._older.get(key, trace)) == trace or not is_unique(id)


class RunMetrics:
    """The counters and histograms of agent runs."""

    def __init__(self, meter: Meter) -> None:
        self._served = meter.served
        self._recent = _RecentCalls()

        def counter(name: str, description: str, *labels: str) -> _Record:
            return meter.counter(f"capybara_{name}", description, *labels, *_SOURCE).record

        def histogram(name: str, description: str, bounds: Sequence[float], *labels: str) -> _Record:
            return meter.histogram(f"gen_ai_{name}", description, bounds, *labels, *_SOURCE).record

        self._findings = counter("findings", "Findings made.", "type", "severity")
        self._tokens = counter("tokens", "Tokens of runs that ended.", "kind", "model")
        self._money = {
            "usd": counter("cost_usd", "Dollars, of calls that have a price.", "model"),
            "unpriced": counter("unpriced_calls", "Calls that have no price.", "model"),
        }
        self._runs = counter("runs", "Agent runs whose root span came.", "status")
        self._idle_runs = counter("idle_runs", "Agent runs that went idle before their root span came.")
        self._model_calls = counter("model_calls", "Model calls.", "model", "status")
        self._tool_calls = counter("tool_calls", "Tool calls.", "tool", "status")
        model = ("gen_ai_operation_name", "gen_ai_provider_name", "gen_ai_request_model")
        outcome = ("status", "error_type")
        self._run_time = histogram("invoke_agent_duration_seconds", "Durations of runs.", _RUN_SECONDS, *outcome)
        self._model_time = histogram(
            "client_operation_duration_seconds", "Durations of model calls.", _CALL_SECONDS, *model, *outcome
        )
        self._tool_time = histogram(
            "execute_tool_duration_seconds", "Durations of tool calls.", _CALL_SECONDS, "gen_ai_tool_name", *outcome
        )
        self._usage = histogram(
            "client_token_usage", "Tokens of each model call.", _TOKEN_COUNTS, "gen_ai_token_type", *model
        )

    def update(
        self, trace: str, counted: Counted, run: Run, origin: Origin, found: Sequence[Finding], ended: bool
    ) -> MetricsUpdate | None:
        """What this evaluation adds to the metrics, if anything."""
        if not self._served or origin.is_replay:
            return None
        update = MetricsUpdate(defaultdict(dict, counted), [])
        for finding in found:
            if _is_first(update, "findings", finding.id):
                labels = (finding.type, finding.severity, finding.service, finding.version, origin.environment)
                update.additions.append((self._findings, 1, labels))
        # Until a run ends, two spans may not yet be known for one call.
        if ended and (run.is_agent_run or run.billed):
            elsewhere = {id(call) for call in run.llm_calls if not self._recent.is_own(trace, call.step)}
            model_calls = [call for call in run.llm_calls if id(call) not in elsewhere]
            self._add_spending(update, [call for call in run.billed if id(call) not in elsewhere], origin)
            self._add_model_calls(update, model_calls, origin)
            self._add_tool_calls(update, run, origin)
            # A trace of nothing but other runs' model calls is no run of its own.
            if model_calls or any(step.kind not in ("llm", "other") for step in run.tree.steps):
                self._add_run(update, run, origin)
        return update if update.additions else None

    def _add_run(self, update: MetricsUpdate, run: Run, origin: Origin) -> None:
        root = next((step for step in run.tree.roots if step.is_root), None)
        source = _source(root or run.tree.steps[0], origin)
        if not root:
            if _is_first(update, "run", "idle"):
                update.additions.append((self._idle_runs, 1, source))
        elif _is_first(update, "run", "ended"):
            update.additions.append((self._runs, 1, (_STATUS[root.failed], *source)))
            if root.start:
                update.additions.append((self._run_time, [duration(root) / 1e9], (*_outcome(root.failed), *source)))

    def _add_model_calls(self, update: MetricsUpdate, calls: list[Call], origin: Origin) -> None:
        alike = defaultdict(list)
        for call in _uncounted(update, "model_calls", calls, [call.step.span for call in calls]):
            alike[_MODEL_CALL_LABELS(call.step)].append(call)
        for (name, provider, failed, service, version), group in alike.items():
            add, source = update.additions.append, (service, version, origin.environment)
            model = ("embeddings" if "embed" in name else "chat", provider, name)
            add((self._model_calls, len(group), (name, _STATUS[failed], *source)))
            if seconds := [took / 1e9 for call in group if (took := duration(call.step))]:
                add((self._model_time, seconds, (*model, *_outcome(failed), *source)))
            if counts := [each for call in group if call.billed and (each := counts_of(call.step))]:
                inputs, outputs = zip(*counts, strict=True)
                add((self._usage, inputs, ("input", *model, *source)))
                add((self._usage, outputs, ("output", *model, *source)))

    def _add_tool_calls(self, update: MetricsUpdate, run: Run, origin: Origin) -> None:
        alike, ids = defaultdict(list), [call.call_id or call.step.span for call in run.tool_calls]
        for call in _uncounted(update, "tool_calls", run.tool_calls, ids):
            step = call.step
            alike[call.tool, call.failed, _source(step, origin)].append(step if call.call and step.start else None)
        for (tool, failed, source), steps in alike.items():
            update.additions.append((self._tool_calls, len(steps), (tool, _STATUS[failed], *source)))
            if seconds := [duration(step) / 1e9 for step in steps if step]:
                update.additions.append((self._tool_time, seconds, (tool, *_outcome(failed), *source)))

    def _add_spending(self, update: MetricsUpdate, billed: list[Call], origin: Origin) -> None:
        versions = {call.step.service: call.step.version for call in billed}
        for measure, amounts in _spent(billed).items():
            record, kind = (self._money[measure], ()) if measure in self._money else (self._tokens, (measure,))
            counted = update.counted[measure]
            # A late span may move an amount to another model's name, so no more is added than the sum has grown.
            room = sum(amounts.values()) - sum(counted.values())
            for labels, amount in amounts.items():
                if (more := min(amount - counted.get(labels, 0), room)) > 0:
                    room -= more
                    counted[labels] = counted.get(labels, 0) + more
                    update.additions.append((record, more, (*kind, *labels, versions[labels[1]], origin.environment)))


def _source(step: Step, origin: Origin) -> tuple[str, str, str]:
    return step.service, step.version, origin.environment


def _outcome(failed: bool) -> tuple[str, str]:
    return ("error", "_OTHER") if failed else ("ok", "")  # the conventions' value for an error of no known class


def _is_first(update: MetricsUpdate, measure: str, id: str) -> bool:
    """Mark something as counted, and return whether it was not before."""
    is_new = (id,) not in update.counted[measure]
    update.counted[measure][id,] = 1
    return is_new


def _uncounted(update: MetricsUpdate, measure: str, calls: list[T], ids: list[str]) -> list[T]:
    """The calls that are new. A late span may change a call's id, so they are only as many as the run has gained."""
    before = next(iter(update.counted[measure]), ())
    if len(calls) <= len(before):
        return []
    update.counted[measure] = {tuple(ids): len(ids)}
    if not before:
        return calls
    known = set(before)
    return [calls[at] for at in sorted(range(len(ids)), key=lambda at: ids[at] not in known)[len(before) :]]


def _spent(billed: list[Call]) -> Counted:
    spent: Counted = defaultdict(lambda: defaultdict(float))
    for call in billed:
        step = call.step
        labels = (step.model, step.service)
        spent["usd" if step.cost else "unpriced"][labels] += step.cost.total if step.cost else 1
        for kind in _TOKENS if step.usage else ():
            spent[kind][labels] += getattr(step.usage, kind)
    return spent
