"""Builds the JSON documents of `stats` and `compare`. Their keys are a public interface."""

from capybara_collector.analysis.statistics import Difference
from capybara_collector.report import units
from capybara_collector.report.json_documents import Document
from capybara_collector.store.aggregate.compare import ChangedAnswer, ChangedCase, Comparison
from capybara_collector.store.aggregate.stats import Group

_FIGURES = (
    *("runs", "failed_runs", "cost_usd", "cost_per_run_usd", "priced_usd", "unpriced_calls", "tokens_in", "tokens_out"),
    *("duration_p50_ms", "duration_p95_ms", "findings", "scores", "scored_runs"),
)
_OF_TOOLS = ("calls", "failed_calls", "error_rate")


def group_document(group: Group) -> Document:
    names = _OF_TOOLS + _FIGURES if "tool" in group.keys else _FIGURES
    unknown = dict.fromkeys(("tokens_in", "tokens_out")) if units.lacks_tokens(group) else {}
    return group.keys | {name: getattr(group, name) for name in names} | unknown


def comparison_document(found: Comparison, a: str, b: str) -> Document:
    pairs = found.pairs
    return {
        "a": {"name": a, "runs": found.a_runs},
        "b": {"name": b, "runs": found.b_runs},
        "shared_runs": found.shared_runs,
        "metrics": [_metric(each, [run.id for run in found.examples.get(each.name, ())]) for each in found.metrics],
        "worse": found.worse,
        "better": found.better,
        "paired_questions": pairs.questions,
        "compared_answers": pairs.compared,
        "changed_answers": [*map(_changed, pairs.changed)],
        "mended": [*map(_case, found.mended)],
        "broken": [*map(_case, found.broken)],
    }


def _metric(metric: Difference, examples: list[str]) -> Document:
    return metric._asdict() | {"examples": examples}


def _case(case: ChangedCase) -> Document:
    return {"replay_of": case.run.replay_of, "question": case.run.label, "a": case.a, "b": case.b, "b_run": case.run.id}


def _changed(pair: ChangedAnswer) -> Document:
    return {"question": pair.question, "a": pair.answer_a, "b": pair.answer_b, "a_run": pair.a.id, "b_run": pair.b.id}
