"""A run's turns, sorted into the conversations of its agents."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..pipeline.model import Step
from .pairing import ToolCall
from .run import Run

_Agent = tuple[str, str]


class Turn(NamedTuple):
    step: Step
    reads: list[ToolCall]  # the calls whose results it is the first to see
    goes_on: bool  # it calls a tool, so what it says is no reply


def threads_of(run: Run) -> Iterator[list[Turn]]:
    """Each agent's turns, in time order."""
    agents = _agents(run)
    threads: dict[_Agent, list[Step]] = defaultdict(list)
    for turn in run.llm_calls:
        threads[agents[turn.step.span]].append(turn.step)

    reads: dict[str, list[ToolCall]] = defaultdict(list)
    askers = set()
    for call in run.tool_calls:
        if call.read_by:
            reads[call.read_by.step.span].append(call)
        if not call.asked_by:
            # Some sources record no requests. The turn before a call then stands for the one that made it.
            steps = threads.get(agents[call.step.span], [])
            if place := bisect_right(steps, call.time, key=lambda step: step.start):
                askers.add(steps[place - 1].span)

    for steps in threads.values():
        yield [Turn(step, reads[step.span], step.span in askers or _calls_a_tool(step)) for step in steps]


def _calls_a_tool(step: Step) -> bool:
    return step.finish == "tool_call" or any(cue.role == "call" for cue in step.outputs)


def _agents(run: Run) -> dict[str, _Agent]:
    """For each span, the tool call that it runs inside and its agent's name.

    Not the agent's span: graph frameworks open a new one for every turn.
    """
    agents: dict[str, _Agent] = {}
    for step in run.tree.top_down:
        inside, name = agents.get(step.parent, ("", ""))
        if step.parent in agents and run.tree.by_id[step.parent].kind == "tool":
            inside = step.parent
        agents[step.span] = inside, step.name if step.kind == "agent" else name
    return agents
