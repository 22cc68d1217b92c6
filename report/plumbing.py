"""Finds a framework's plumbing: the spans that a tree reads better without."""

from collections import Counter
from collections.abc import Collection

from capybara_collector.analysis.run import Run

# A tree with fewer is easy to read whole.
_FEWEST = 8
_SLOW_SHARE, _SLOW_NS = 0.1, 10**8


def plumbing(run: Run, keep: Collection[str] = ()) -> set[str]:
    """The ids of the spans of kind `other` that tell nothing about the run, leaving out those in `keep`.

    A span tells something if it failed, is billed, groups several that do, is a tool's own work, or is itself slow.
    """
    tree = run.tree
    if not (run.llm_calls or run.tool_calls):
        return set()
    needed = {*keep, run.question_span, run.answer_span, *(call.step.span for call in run.billed)}
    slow = max(_SLOW_SHARE * max(step.end - step.start for step in tree.roots), _SLOW_NS)
    in_tools: set[str] = set()
    for step in tree.top_down:
        if step.kind == "tool" or (step.kind == "other" and step.parent in in_tools):
            in_tools.add(step.span)

    found: set[str] = set()
    shown_below: Counter[str] = Counter()
    for step in reversed(tree.top_down):
        is_slow = step.span not in tree.children and step.end - step.start > slow
        tells = step.kind != "other" or step.failed or step.span in needed or step.span in in_tools or is_slow
        if tells or shown_below[step.span] > 1:
            shown_below[step.parent] += 1
        else:
            shown_below[step.parent] += shown_below[step.span]
            found.add(step.span)
    found -= {step.span for step in tree.roots}
    return found if len(found) >= _FEWEST else set()
