"""`budget`: a run passed a limit on its cost, tokens, turns or time."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated

from pydantic import Field, PositiveInt

from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.feedback import without_late_feedback
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.units import dollars, duration
from capybara_collector.pipeline.durations import format_duration
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.settings import Duration

_ROUNDING = 1e-9  # dollars: a sum of floats that only meets the limit has not passed it
_by_end = attrgetter("end", "start", "span")


class BudgetSettings(DetectorSettings):
    max_cost_usd: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The most that a run may cost, in US dollars. Its findings have the rule `cost`."""
    max_tokens: PositiveInt | None = None
    """The most input (cached or not) and output tokens that a run may use. Its findings have the rule `tokens`."""
    max_turns: PositiveInt | None = None
    """The most model calls that a run may make, subagents included. Its findings have the rule `turns`."""
    max_duration: Annotated[Duration, Field(gt=0)] | None = None
    """The longest that a run may take, pauses included. Its findings have the rule `duration`."""


class Budget(Detector[BudgetSettings]):
    settings_type = BudgetSettings

    def judge(self, run: Run) -> Iterator[Flag]:
        limits = self.settings
        if limits.max_cost_usd:
            yield from _over_cost(_billed(run), limits.max_cost_usd)
        if limits.max_tokens:
            yield from _over_tokens(_billed(run), limits.max_tokens)
        if limits.max_turns and len(run.llm_calls) > limits.max_turns:
            step = run.llm_calls[limits.max_turns].step
            yield Flag(step, f"the run passed its limit of {limits.max_turns:,} model calls", rule="turns")
        if limits.max_duration:
            yield from _over_time(without_late_feedback(run), limits.max_duration)


def _billed(run: Run) -> list[Step]:
    return sorted((call.step for call in run.billed), key=_by_end)


def _over_cost(steps: list[Step], limit: float) -> Iterator[Flag]:
    spent, unpriced = 0.0, False
    for step in steps:
        spent += step.cost.total if step.cost else 0
        unpriced |= not step.cost
        if spent > limit + _ROUNDING:
            besides = ", not counting unpriced calls" if unpriced else ""
            yield Flag(step, f"the run passed its limit of {dollars(limit)}, at {dollars(spent)}{besides}", rule="cost")
            return


def _over_tokens(steps: list[Step], limit: int) -> Iterator[Flag]:
    used = 0
    for step in steps:
        used += step.usage.input + step.usage.output if step.usage else 0
        if used > limit:
            yield Flag(step, f"the run passed its limit of {limit:,} tokens, at {used:,}", rule="tokens")
            return


def _over_time(steps: list[Step], limit: float) -> Iterator[Flag]:
    start = next((step.start for step in steps if step.start), 0)
    if late := [step for step in steps if step.end - start > limit * 1e9]:
        step = min(late, key=_by_end)
        summary = f"the run passed its limit of {format_duration(limit)}, at {duration(step.end - start)}"
        yield Flag(step, summary, rule="duration")
