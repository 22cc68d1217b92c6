"""Makes one step of the spans that describe a call, taking each field from whichever span has it."""

from collections.abc import Sequence

from msgspec.structs import replace

from capybara_collector.analysis.calls.identity import counts_of
from capybara_collector.pipeline.model import Step

_LABELS = ("model", "provider", "tier", "finish", "response_id", "request_id", "tool", "call_id")


def merged(group: Sequence[Step]) -> Step:
    """The span with the fullest messages, completed from the rest. `group` is innermost first."""
    content = max(reversed(group), key=_content_detail)
    step = with_best_usage(content, group)
    step.tool = group[-1].tool
    step.signals = {name: value for each in (*reversed(group), content) for name, value in each.signals.items()}
    for each in group:
        step.failed = step.failed or each.failed
        step.inputs = step.inputs or each.inputs
    return step


def with_best_usage(step: Step, group: Sequence[Step]) -> Step:
    """A copy of `step` with the group's fullest usage, its cost, and the labels it lacks. Earlier spans win ties."""
    metered = max(group, key=_usage_detail)
    for each in group:
        metered = each if _completes(each, metered) or _has_more_passes(each, metered) else metered
    reported = next((each.cost for each in group if each.cost and each.cost.reported), None)
    step = replace(step, usage=metered.usage, usage_problem=metered.usage_problem, cost=reported or metered.cost)
    step.model, step.other_models, step.tier = metered.model, metered.other_models, metered.tier
    for each in group:
        for field in _LABELS:
            setattr(step, field, getattr(step, field) or getattr(each, field))
    return step


def _completes(final: Step, partial: Step) -> bool:
    """Whether `partial` has the usage of a streamed reply from before its end, and `final` from after.

    A few more tokens show nothing, since some libraries add the count at a stream's start to that at its end.
    """
    has_ids = all(step.response_id or step.request_id for step in (final, partial))
    late, early = counts_of(final), counts_of(partial)
    return bool(has_ids and late and early and late[0] == early[0] and late[1] > early[1] + min(early[1], 10))


def _has_more_passes(whole: Step, part: Step) -> bool:
    """Whether `whole` also counts a compaction or an advisor. A multiple of the counts is a stream added up wrongly."""
    more, fewer = whole.usage, part.usage
    if not (more and fewer and whole.response_id and whole.response_id == part.response_id and fewer.input):
        return False
    return more.input > fewer.input and more.output > fewer.output + 10 and more.input % fewer.input != 0


def _content_detail(step: Step) -> tuple[bool, ...]:
    return bool(step.outputs), any(each.role == "call" for each in step.outputs), bool(step.inputs), bool(step.usage)


def _usage_detail(step: Step) -> tuple[int, ...]:
    if not (usage := step.usage):
        return False, bool(step.usage_problem)
    is_sound, is_cached = not step.usage_problem, usage.cache_read + usage.cache_write > 0
    extras = is_cached, step.cost is not None, len(step.tier.split())
    return bool(counts_of(step)), len(usage.iterations), is_sound, *extras, usage.cache_write_1h > 0, len(usage.details)
