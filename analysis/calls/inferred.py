"""Corrects spans of no known convention that were taken for model calls, but only add up the calls beneath them."""

from collections import Counter

from msgspec.structs import replace

from capybara_collector.analysis.tree import Tree

# The signal that `normalise` sets on a span whose kind it inferred from what the span holds.
INFERRED = "inferred"


def with_agents_told_apart(tree: Tree) -> Tree:
    """The tree, in which each inferred model call that is above an agent or several model calls is an agent."""
    if not any(INFERRED in step.signals for step in tree.steps):
        return tree
    agents: set[str] = set()
    calls_below: Counter[str] = Counter()  # an agent counts as several
    for step in reversed(tree.top_down):
        if step.kind == "llm" and INFERRED in step.signals and calls_below[step.span] > 1:
            agents.add(step.span)
        if step.kind == "other" or step.span in agents:
            calls_below[step.parent] += calls_below[step.span]
        else:
            calls_below[step.parent] += {"llm": 1, "agent": 2}.get(step.kind, 0)
    return Tree(replace(step, kind="agent") if step.span in agents else step for step in tree.steps) if agents else tree
