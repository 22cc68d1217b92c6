"""Limits how many of a run's steps are held in memory. Only those are judged, and a finding says so."""

from collections.abc import Iterable, Sequence
from itertools import chain, islice

from capybara_collector.pipeline import limits
from capybara_collector.pipeline.model import Step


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
