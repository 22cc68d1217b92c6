"""Splits a call's bill between its own model and the advisors that the provider ran within it."""

from operator import sub

from msgspec.structs import replace

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.model_names import spellings
from capybara_collector.pipeline.model import Cost, Usage


def by_model(call: Call) -> list[Call]:
    """The call less its advisors' tokens and cost, and then a part for each advisor. They add up to the call."""
    step = call.step
    if not (call.billed and step.cost and step.cost.iterations and step.usage):
        return [call]
    tokens = [step.usage.input, step.usage.output, step.usage.cache_read, step.usage.cache_write]
    dollars = [step.cost.total, step.cost.input, step.cost.cache_read, step.cost.cache_write]
    advisors = []
    for each, its_dollars in zip(step.usage.iterations, step.cost.iterations, strict=False):
        if each.model and spellings(each.model)[-1:] != spellings(step.model)[-1:]:
            its_tokens = [each.input, each.output, each.cache_read, each.cache_write]
            tokens, dollars = [*map(sub, tokens, its_tokens)], [*map(sub, dollars, its_dollars)]
            advisors.append(replace(_part(call, each.model, its_tokens, [*its_dollars]), is_advisor=True))
    return [_part(call, step.model, tokens, dollars), *advisors]


def _part(call: Call, model: str, tokens: list[int], dollars: list[float]) -> Call:
    usage = Usage(tokens[0], tokens[1], tokens[2], tokens[3])
    cost = Cost(dollars[0], dollars[1], dollars[2], dollars[3])
    return replace(call, step=replace(call.step, model=model, usage=usage, cost=cost))
