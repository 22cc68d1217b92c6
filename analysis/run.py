"""Reconstructs a run from its steps, which may arrive in any order."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from capybara_collector.analysis.calls.across_runs import CallRecord, bill_once
from capybara_collector.analysis.calls.counting import Call, Totals, count_once, total
from capybara_collector.analysis.calls.pairing import pair_tool_calls
from capybara_collector.analysis.calls.reported_cost import share_reported_totals
from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.model import MessageLike, Step, recent

# The signal in which `normalise` records the length of a model's reply, or of a span's input or output if prose.
WORDING_LENGTH = "length"


class Run:
    """One agent run: its span tree, model calls, tool calls, retrievals and totals. This is what detectors read.

    The same steps give the same run, in any order and with any duplicates.
    """

    def __init__(self, steps: Iterable[Step], trace: str = "", records: Sequence[CallRecord] = ()) -> None:
        """With `records`, of this `trace` and others, a call that several runs describe is billed in only one."""
        self.tree = Tree(steps)
        # False for a trace with nothing but plain spans, such as those of HTTP calls.
        self.is_agent_run = any(step.kind != "other" for step in self.tree.steps)
        calls = count_once(self.tree)
        share_reported_totals(self.tree, calls)
        if records:
            bill_once(calls, trace, records)
        self.llm_calls = [call for call in calls if call.step.kind == "llm"]
        self.retrievals = [call for call in calls if call.step.kind == "retrieval"]
        # The calls that tokens and cost are summed over: model calls, and other spans whose usage no call reports.
        self.billed = [call for call in calls if call.billed]
        traced = [call for call in calls if call.step.kind == "tool"]
        self.tool_calls = pair_tool_calls(self.llm_calls, traced) if self.llm_calls or traced else []

    @property
    def has_root(self) -> bool:
        return any(step.is_root for step in self.tree.roots)

    @property
    def own_llm_calls(self) -> list[Call]:
        """The model calls that are not counted in another run."""
        return [call for call in self.llm_calls if not call.counted_in]

    @property
    def is_duplicate(self) -> bool:
        """Whether this trace holds nothing but bare model calls that are counted in other runs."""
        if not (self.llm_calls and self.llm_calls[0].counted_in) or self.billed or self.own_llm_calls:
            return False
        return all(step.kind in ("llm", "other") and not (step.outputs or step.failed) for step in self.tree.steps)

    @cached_property
    def totals(self) -> Totals:
        return total(self.billed)

    @cached_property
    def last_turn(self) -> Call | None:
        """The model call that gave the final answer.

        That is the call whose answer matches the run's own output; else the last that replied; else the last. So a
        title, guardrail or judge call made afterwards is not mistaken for the answer.
        """
        ended = sorted(self.llm_calls, key=lambda call: call.step.end)
        stated = next(filter(None, (_answer_length(top) for top in self._outermost)), None)
        if stated and (matching := [call for call in ended if _answer_length(call.step) == stated]):
            return matching[-1]
        spoke = [call for call in ended if call.step.outputs or call.step.finish]
        return (spoke or ended)[-1] if ended else None

    @cached_property
    def question_span(self) -> str | None:
        """The id of the span whose inputs hold the user's question. Read it with `question_in`."""
        for top in self._outermost:
            if (asked := question_in(top.inputs)) and (asked.role == "user" or WORDING_LENGTH in asked.signals):
                return top.span
        for call in self.llm_calls:
            if question_in(call.step.inputs):
                return call.content_span
        return next((step.span for step in self.tree.steps if _asks(step)), None)

    @cached_property
    def answer_span(self) -> str | None:
        """The id of the span whose outputs hold the final answer. Read it with `answer_in`."""
        if self.last_turn and answer_in(self.last_turn.step.outputs):
            return self.last_turn.content_span
        return next((step.span for step in self._outermost if answer_in(step.outputs)), None)

    @cached_property
    def _outermost(self) -> list[Step]:
        """The spans that cover the whole run: the root, then each only child down to the first agent."""
        found: list[Step] = []
        level = self.tree.roots
        while len(level) == 1 and level[0].kind in ("agent", "other"):
            found.append(level[0])
            below = self.tree.children.get(level[0].span, []) if level[0].kind == "other" else []
            level = [step for step in below if step.kind != "other" or step.span in self.tree.children]
        return found or [step for step in self.tree.roots if step.kind in ("agent", "other") and not step.parent]


def _answer_length(step: Step) -> int:
    return sum([part.signals.get(WORDING_LENGTH, 0) for part in answer_in(recent(step.outputs))])


def _asks(step: Step) -> bool:
    return step.kind != "tool" and question_in(step.inputs) is not None


def question_in(inputs: Sequence[MessageLike]) -> MessageLike | None:
    """The user's latest question. Of several user messages in a row it is the first, as the rest tend to be context."""
    return next((message for message in recent(inputs) if message.role in ("user", "input")), None)


def answer_in(outputs: Sequence[MessageLike]) -> list[MessageLike]:
    """The messages that make up an answer. Text that accompanies a tool call is not an answer."""
    for message in outputs:
        if message.role == "call":
            return []
    return [message for message in outputs if message.role in ("assistant", "output")]
