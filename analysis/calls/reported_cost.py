"""Distributes a cost that a parent span reports among the calls beneath it, replacing their list prices."""

from math import fsum

from msgspec.structs import replace

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.model import Cost


def share_reported_totals(tree: Tree, calls: list[Call]) -> None:
    """Split each reported total among the billed calls beneath it that report no cost of their own."""
    totals = {
        step.span: step.cost.total for step in tree.steps if step.cost and step.cost.reported and step.kind != "llm"
    }
    if not totals:
        return
    billed = {call.step.span: call for call in calls if call.billed}
    open_calls: dict[str, list[Call]] = {}  # by the span above them
    settled: dict[str, float] = {}
    for step in reversed(tree.top_down):
        beneath, dollars = open_calls.pop(step.span, []), settled.pop(step.span, 0.0)
        if (own := billed.get(step.span)) and own.step.cost and own.step.cost.reported:
            dollars += own.step.cost.total
        else:
            beneath += [own] if own else []
            if beneath and totals.get(step.span, 0) > dollars:
                _share(totals[step.span] - dollars, beneath)
                beneath, dollars = [], totals[step.span]
        shorter, longer = sorted((beneath, open_calls.get(step.parent, [])), key=len)
        longer += shorter
        open_calls[step.parent] = longer
        settled[step.parent] = settled.get(step.parent, 0.0) + dollars


def _share(dollars: float, calls: list[Call]) -> None:
    """Split the dollars by list price; if a price is missing, by tokens; and if there are no tokens, evenly."""
    weights = [call.step.cost.total if call.step.cost else 0 for call in calls]
    if not all(weights):
        weights = [usage.input + usage.output if (usage := call.step.usage) else 0 for call in calls]
    if not any(weights):
        weights = [1] * len(calls)
    whole = fsum(weights)
    for call, weight in zip(calls, weights, strict=True):
        share, listed = dollars * weight / whole, call.step.cost or Cost(0)
        scale = share / listed.total if listed.total else 0
        cost = Cost(share, listed.input * scale, listed.cache_read * scale, listed.cache_write * scale, reported=True)
        call.step = replace(call.step, cost=cost)
