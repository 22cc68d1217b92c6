"""Reports findings, tokens and dollars as metrics. Each run remembers what it added, so nothing counts twice."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.telemetry.metrics import Counter, Meter

# Amounts by measure and then by label values: model and service, or for a finding its id alone.
Counted = dict[str, dict[tuple[str, ...], float]]

_TOKENS = ("input", "output", "cache_read", "cache_write")


class MetricsUpdate(NamedTuple):
    """What one evaluation of a run adds to the counters."""

    counted: Counted  # of the run, once the additions are made
    additions: list[tuple[Counter, float, tuple[str, ...]]]

    def apply(self) -> None:
        """Add to the counters. Call it once `counted` is saved: an evaluation that fails before then is repeated."""
        for counter, amount, labels in self.additions:
            counter.add(amount, *labels)


class RunMetrics:
    """The counters of findings, tokens and cost."""

    def __init__(self, meter: Meter) -> None:
        self._served = meter.served
        self._findings = meter.counter("capybara_findings", "Findings made.", "type", "severity", "service")
        self._tokens = meter.counter("capybara_tokens", "Tokens of runs that ended.", "kind", "model", "service")
        self._money = {
            "usd": meter.counter("capybara_cost_usd", "Dollars, of calls that have a price.", "model", "service"),
            "unpriced": meter.counter("capybara_unpriced_calls", "Calls that have no price.", "model", "service"),
        }

    def update(self, counted: Counted, run: Run, found: Sequence[Finding], ended: bool) -> MetricsUpdate | None:
        """What this evaluation adds to the metrics, if anything."""
        if not self._served:
            return None
        now: Counted = defaultdict(dict, counted)
        additions: list[tuple[Counter, float, tuple[str, ...]]] = []
        for finding in found:
            if (finding.id,) not in now["findings"]:
                now["findings"][finding.id,] = 1
                additions.append((self._findings, 1, (finding.type, finding.severity, finding.service)))
        # Until a run ends, two spans may not yet be known for one call.
        for measure, amounts in _spent(run).items() if ended else ():
            counter, kind = (self._money[measure], ()) if measure in self._money else (self._tokens, (measure,))
            # A late span may move an amount to another model's name, so no more is added than the sum has grown.
            room = sum(amounts.values()) - sum(now[measure].values())
            for labels, amount in amounts.items():
                if (more := min(amount - now[measure].get(labels, 0), room)) > 0:
                    room -= more
                    now[measure][labels] = now[measure].get(labels, 0) + more
                    additions.append((counter, more, (*kind, *labels)))
        return MetricsUpdate(now, additions) if additions else None


def _spent(run: Run) -> Counted:
    spent: Counted = defaultdict(lambda: defaultdict(float))
    for call in run.billed:
        step = call.step
        labels = (step.model, step.service)
        spent["usd" if step.cost else "unpriced"][labels] += step.cost.total if step.cost else 1
        for kind in _TOKENS if step.usage else ():
            spent[kind][labels] += getattr(step.usage, kind)
    return spent
