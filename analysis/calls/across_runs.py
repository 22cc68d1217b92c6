"""Bills a model call that several runs describe to just one of them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.calls.identity import duration, join_model_calls
from capybara_collector.analysis.calls.merging import with_best_usage
from capybara_collector.analysis.tree import in_time_order
from capybara_collector.pipeline.model import Step


class CallRecord(NamedTuple):
    """A model call's span in some run."""

    trace: str
    step: Step
    is_findable: bool = True  # whether the other runs are given this record too


def bill_once(calls: Sequence[Call], trace: str, records: Sequence[CallRecord]) -> None:
    """Set `counted_in` on the calls of this run that another run is billed for, and complete the usage of the rest.

    `records` are the spans, of this run and others, that may describe the same calls. Given the same records, every
    run comes to the same decision.
    """
    by_step = {id(record.step): record for record in records}
    by_run = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.trace, in_time_order(record.step))):
        by_run[record.trace].append([record.step])
    # Within each run first, or two libraries' spans of two like calls could be paired crosswise.
    within_runs = [group for groups in by_run.values() for group in join_model_calls(groups)]
    joined: dict[str, list[CallRecord]] = {}
    for steps in join_model_calls(sorted(within_runs, key=lambda group: in_time_order(group[0]))):
        group = [by_step[id(step)] for step in steps]
        joined |= {record.step.span: group for record in group if record.trace == trace}
    for call in calls:
        group = sorted([record for span in call.spans for record in joined.get(span, ())], key=_claim)
        others = [record.step for record in group if record.trace != trace]
        if others and group[0].trace != trace:
            call.counted_in, call.billed = group[0].trace, False
        elif others:
            call.step = with_best_usage(call.step, sorted([call.step, *others], key=duration))
            # A call that did not fail, and is not billed, is already in the total of an agent above it.
            call.billed = call.billed or (call.step.failed and bool(call.step.usage or call.step.cost))


def _claim(record: CallRecord) -> tuple[int | str, ...]:
    """Sorts first the record whose run is billed: an agent's own, rather than a bare span from a client or gateway.

    A record with both ids goes before those, since records with only one each may not be given each other.
    """
    step = record.step
    merits = (record.is_findable, step.response_id and step.request_id, step.parent, step.inputs, step.outputs)
    return *(not merit for merit in merits), step.start, record.trace, step.span
