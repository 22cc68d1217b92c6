"""Finds what failed at the end of a run: the run itself, or its last attempt to call a model."""

from functools import lru_cache

from capybara_collector.analysis.answers import answer_in
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.exceptions import CANCELLED, failure_of
from capybara_collector.pipeline.model import Step

# Coding agents' logs record a failed request as a span with this name.
_API_ERROR = "api_error"


@lru_cache(1)  # several detectors ask in turn
def outer_spans(run: Run) -> list[Step]:
    """The root and, under a plain root such as a web request's, the agent that ended last."""
    root = run.tree.root
    if not (root and root.is_root and root.kind in ("agent", "other")):
        return []
    agents = [step for step in run.tree.children.get(root.span, ()) if step.kind == "agent"]
    if root.kind == "agent" or not agents:
        return [root]
    last = max(agents, key=lambda step: step.end)
    return [root] if run.llm_calls and run.llm_calls[-1].step.start > last.end else [root, last]


def failed_span(run: Run) -> Step | None:
    """The outer span that shows that the run itself failed."""
    return next((step for step in outer_spans(run) if step.failed), None)


def is_refused(step: Step) -> bool:
    return step.finish == "content_filter"


def has_failed(attempt: Step) -> bool:
    return attempt.failed or attempt.finish == "error" or is_refused(attempt)


@lru_cache(1)
def model_attempts(run: Run) -> list[Step]:
    """The model calls, and the failed requests that a client retried within one, in the order that they ended.

    It is empty if none of them failed. Cancelled calls are left out.
    """
    calls = [call.step for call in run.llm_calls]
    requests = [step for step in run.tree.steps if step.failed and step.kind == "other" and _is_request(run, step)]
    if not (requests or any(map(has_failed, calls))):
        return []
    # A call that failed stands for its last request.
    by_id = run.tree.by_id
    last_requests = {step.parent: step for step in requests if step.parent in by_id and by_id[step.parent].failed}
    retried = [step for step in requests if step.name == _API_ERROR or last_requests.get(step.parent) is not step]
    attempts = [step for step in retried + calls if failure_of(step).cause != CANCELLED]
    return sorted(attempts, key=lambda step: step.end)


def fatal_attempt(run: Run) -> Step | None:
    """The failed model call that the run ended on. A side call after the answer, as for a title, is not one."""
    attempts = model_attempts(run)
    if not (attempts and has_failed(last := attempts[-1])):
        return None
    if not failed_span(run) and any(answer_in(step.outputs) for step in outer_spans(run)):
        answered = any(answer_in(step.outputs) and not has_failed(step) for step in attempts)
        if answered and not any(outline.role in ("assistant", "result") for outline in last.inputs):
            return None
    return last


def _is_request(run: Run, step: Step) -> bool:
    parent = run.tree.by_id.get(step.parent)
    return step.name == _API_ERROR or (parent is not None and parent.kind == "llm")
