"""Corrects spans of no known convention that were taken for model calls, but add up the work beneath them."""

from collections import defaultdict

from msgspec.structs import replace

from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.model import Step

# The signal that `normalise` sets on a span whose kind it inferred from what the span holds.
INFERRED = "inferred"


def with_agents_told_apart(tree: Tree) -> Tree:
    """The tree, in which an inferred model call is an agent if it is above an agent, or a model call and more."""
    if not any(INFERRED in step.signals for step in tree.steps):
        return tree
    changed: dict[str, Step] = {}
    work_below: dict[str, list[Step]] = defaultdict(list)  # the nearest spans that have a kind
    for step in reversed(tree.top_down):
        below = work_below.pop(step.span, [])
        if step.kind == "llm" and INFERRED in step.signals and _is_an_agents_work(below):
            step = changed[step.span] = replace(step, kind="agent")
            calls = [each for each in below if each.kind == "llm"]
            if len(calls) == 1 and _states_more(step, calls[0]):
                changed[calls[0].span] = replace(calls[0], usage=None, cost=None)
        if step.kind != "other":
            work_below[step.parent].append(step)
        elif step.parent in work_below:
            work_below[step.parent] += below
        else:
            work_below[step.parent] = below
    return Tree(changed.get(step.span, step) for step in tree.steps) if changed else tree


def _is_an_agents_work(steps: list[Step]) -> bool:
    kinds = {step.kind for step in steps}
    return "agent" in kinds or ("llm" in kinds and len(steps) > 1)


def _states_more(agent: Step, call: Step) -> bool:
    """Whether one span covers all the agent's turns but has the counts of the last, so that the total is the bill."""
    return bool(agent.usage and call.usage and agent.model == call.model and agent.usage.output > call.usage.output)
