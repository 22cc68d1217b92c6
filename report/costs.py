"""Breaks down a run's cost by model call and by kind of token."""

from typing import NamedTuple

from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Step, Usage

PARTS = ("input", "cache read", "cache write", "output")


class Charge(NamedTuple):
    """One billed model call's cost, and its share of the run's total."""

    step: Step
    turn: int  # its place among the run's billed calls, from 1
    usd: float | None  # None is unpriced, never free
    share: float  # of the run's priced dollars; of its tokens where no call has a price
    parts: tuple[float, ...]  # how that divides among `PARTS`, as fractions


def ranked(run: Run) -> list[Charge]:
    """Return the billed calls, most expensive first. Unpriced calls come last, ordered by tokens."""
    totals = run.totals
    charges = []
    for turn, call in enumerate(run.billed, 1):
        step, cost = call.step, call.step.cost
        if totals.priced_usd:
            share = cost.total / totals.priced_usd if cost else 0.0
        else:
            share = _tokens(step) / (totals.tokens_in + totals.tokens_out or 1)
        charges.append(Charge(step, turn, cost.total if cost else None, share, _parts(step)))
    return sorted(charges, key=lambda each: (each.usd is None, -(each.usd or 0), -_tokens(each.step)))


def _tokens(step: Step) -> int:
    return step.usage.input + step.usage.output if step.usage else 0


def token_parts(step: Step) -> list[int]:
    """Split a call's tokens among `PARTS`."""
    usage = step.usage or Usage()
    return [usage.input - usage.cache_read - usage.cache_write, usage.cache_read, usage.cache_write, usage.output]


def _parts(step: Step) -> tuple[float, ...]:
    if (cost := step.cost) and (spent := cost.input + cost.cache_read + cost.cache_write):
        amounts = [cost.input, cost.cache_read, cost.cache_write, cost.total - spent]
    else:
        amounts = [*token_parts(step)]
    amounts = [max(amount, 0) for amount in amounts]
    return tuple(amount / (sum(amounts) or 1) for amount in amounts)
