"""Handles runs with more steps than fit in memory: only the first are judged, and a finding says so."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from capybara_collector.analysis.detector_set import DetectorSet
from capybara_collector.analysis.run import Run
from capybara_collector.pipeline import limits
from capybara_collector.pipeline.model import Finding, Step


def first_steps(steps: Iterable[Step]) -> list[Step]:
    """All of a run's steps, or just enough distinct ones to show that it `is_too_long`."""
    rest = iter(steps)
    first = list(islice(rest, limits.MAX_RUN_STEPS + 1))
    if not is_too_long(first):
        return first
    latest: dict[str, Step] = {}
    for step in chain(first, rest):
        if (rival := latest.get(step.identity)) is None or step.precedence > rival.precedence:
            latest[step.identity] = step
        if len(latest) > limits.MAX_RUN_STEPS:
            break
    return list(latest.values())


def is_too_long(steps: Sequence[Step]) -> bool:
    return len(steps) > limits.MAX_RUN_STEPS


def judge_in_part(detector_set: DetectorSet, trace: str, run: Run) -> list[Finding]:
    """The findings that need no ending, and one which says that the rest of the run was not judged."""
    if not run.is_agent_run:
        return []
    first = run.tree.steps[0]
    summary = f"the run has over {limits.MAX_RUN_STEPS:,} spans and log events, and those past that were not judged"
    notice = Finding(trace, first.span, limits.TOO_LONG, "warning", summary, first.end, first.service, first.version)
    return [*detector_set.judge(trace, run, ended=False), notice]
