"""`cost_spike`: a turn uses several times as many tokens as the same agent's recent turns."""

from collections.abc import Iterator
from statistics import fmean
from typing import Annotated

from pydantic import Field, PositiveInt

from capybara_collector.analysis.calls.conversations import ConversationTurn, conversations
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.units import dollars
from capybara_collector.pipeline.model import Usage

_WARM_UP = 3  # turns
# A spike must also stand out from the greatest of the last turns. Else a large result would be reported again on
# each turn that carries it, and so would a main conversation after a few small side calls.
_PEAK_TURNS = 20
_OVER_PEAK = 1.5


class CostSpikeSettings(DetectorSettings):
    factor: Annotated[float, Field(gt=1)] = 3
    """How many times the baseline's tokens a turn must use to be a spike."""
    min_tokens: PositiveInt = 20_000
    """Ignore turns that use fewer uncached tokens than this."""
    window: PositiveInt = 5
    """The baseline is the mean of this many earlier turns."""


class CostSpike(Detector[CostSpikeSettings]):
    settings_type = CostSpikeSettings
    yields_to = ("cache_miss",)

    def judge(self, run: Run) -> Iterator[Flag]:
        least = self.settings.min_tokens
        if not any((u := call.step.usage) and u.input - u.cache_read + u.output >= least for call in run.llm_calls):
            return
        for conversation in conversations(run):
            turns: list[ConversationTurn] = []
            history: list[int] = []
            before = Usage()
            for turn in conversation.turns:
                if (usage := turn.step.usage) and usage.input + usage.output:
                    used = _uncached_tokens(usage, before)
                    if used >= least and len(history) >= _WARM_UP and used >= _OVER_PEAK * max(history[-_PEAK_TURNS:]):
                        window = self.settings.window
                        yield from self._spike(turn, usage, used, turns[-window:], max(fmean(history[-window:]), 1))
                    turns.append(turn)
                    history.append(used)
                    before = usage

    def _spike(
        self, turn: ConversationTurn, usage: Usage, used: int, earlier: list[ConversationTurn], baseline: float
    ) -> Iterator[Flag]:
        step, factor = turn.step, self.settings.factor
        costs = [each.step.cost.total for each in earlier if each.step.cost]
        # Where most of each turn is read from the cache, many new tokens may still add little to its price.
        if used < factor * baseline or (step.cost and costs and step.cost.total < factor * fmean(costs)):
            return
        read = [] if turn.opens else earlier[-1].calls
        tools = sorted({call.tool for call in read})
        if 2 * usage.output > used:
            rule, cause, tools, read = "output", f"it wrote {usage.output:,}", [], []
        else:
            rule, cause = "input", f"its input grew after {', '.join(tools)}" if tools else "its input grew"
        price = f" ({dollars(step.cost.total)})" if step.cost else ""
        summary = (
            f"{step.model or 'the model'} burned {used:,} tokens{price}, "
            f"{used / baseline:.0f} times the last {len(earlier)} turns' mean: {cause}"
        )
        evidence = [earlier[-1].step, *(call.step for call in read)]
        yield Flag(step, summary, tools[0] if len(tools) == 1 else "", rule, evidence)


def _uncached_tokens(usage: Usage, before: Usage) -> int:
    """The uncached input and output tokens of a turn.

    Tokens that the previous turn had cached are left out: paying for those again is a cache miss or a compaction.
    """
    cached = max(usage.cache_read, before.cache_read + before.cache_write)
    return max(usage.input - cached, 0) + usage.output
