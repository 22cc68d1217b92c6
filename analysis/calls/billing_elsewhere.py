"""Moves to a model call the parts of its bill that its library recorded on another span."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from capybara_collector.analysis.calls.identity import same_model
from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.model import Step

# Signals that `normalise` sets: on a span that is no model call but has the usage of a reply that it passes on, and on
# the tool span of a web search that the provider ran and bills.
REPEATS_REPLY = "repeats_reply"
PAID_SEARCH = "paid_search"

_SEARCHES = "web_searches"


def with_whole_bills(tree: Tree) -> Tree:
    """The tree, in which each model call has its whole bill, and no span that repeats a reply has usage."""
    if not any(REPEATS_REPLY in step.signals or PAID_SEARCH in step.signals for step in tree.steps):
        return tree
    changed = {step.span: step for step in (*_with_search_fees(tree), *_with_repeated_usage(tree))}
    return Tree(changed.get(step.span, step) for step in tree.steps)


def _with_repeated_usage(tree: Tree) -> Iterator[Step]:
    """A reply belongs to the calls with its id, or else to the only call directly beneath the span that repeats it."""
    by_id = defaultdict(list)
    for step in tree.steps:
        if step.kind == "llm" and step.response_id:
            by_id[step.response_id].append(step)
    for step in tree.steps:
        if REPEATS_REPLY not in step.signals:
            continue
        yield replace(step, usage=None, cost=None, model="", other_models="", tier="", response_id="")
        beneath = [each for each in tree.children.get(step.span, ()) if each.kind == "llm"]
        unnamed = [each for each in beneath if len(beneath) == 1 and not each.response_id and same_model(each, step)]
        for call in by_id.pop(step.response_id, unnamed):
            if step.usage and not step.usage_problem and not (call.cost and call.cost.reported):
                yield replace(call, usage=step.usage, usage_problem="", cost=step.cost, tier=step.tier)


def _with_search_fees(tree: Tree) -> Iterator[Step]:
    """A search belongs to the last call beside it that started before it. A call's own reply would already show it."""
    for siblings in tree.children.values():
        calls = sorted((step for step in siblings if step.kind == "llm"), key=attrgetter("start"))
        starts = [call.start for call in calls]
        searches = Counter(bisect_right(starts, step.start) - 1 for step in siblings if PAID_SEARCH in step.signals)
        for position, count in searches.items():
            if position < 0 or (call := calls[position]).outputs or not (call.usage and call.cost):
                continue
            if not call.cost.reported and _SEARCHES not in dict(call.usage.details):
                usage = replace(call.usage, details=tuple(sorted((*call.usage.details, (_SEARCHES, count)))))
                cost = replace(call.cost, total=call.cost.total + count * call.cost.per_search)
                yield replace(call, usage=usage, cost=cost)
