"""Builds a run's span tree: removes duplicate spans, merges log events into their spans, and breaks cycles."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from capybara_collector.analysis import agent_events
from capybara_collector.pipeline.model import Step, recent

T = TypeVar("T")

TIME_ORDER = ("start", "end", "span", "digest")
in_time_order = attrgetter(*TIME_ORDER)


def joined(own: Sequence[T], of_events: Iterable[Sequence[T]]) -> Sequence[T]:
    """A span's inputs or outputs: its own if it has any, else those of its events, given in time order."""
    return own or [message for messages in of_events for message in messages]


class Tree:
    """A run's spans, indexed by id (`by_id`), by time (`steps`) and by parent (`children`, `top_down`)."""

    def __init__(self, steps: Iterable[Step]) -> None:
        spans: dict[str, Step] = {}
        events: dict[str, Step] = {}
        for step in steps:
            versions, identity = (events, step.identity) if step.event else (spans, step.span)
            if (existing := versions.get(identity)) is None or step.precedence > existing.precedence:
                versions[identity] = step
        for span, its_events in _by_span(events.values()).items() if events else ():
            if span in spans:
                spans[span] = _with_events(spans[span], its_events)

        if agent_events.ROOT_SPAN in spans:
            agent_events.join_log_events(spans)

        self.by_id = spans
        self.steps = sorted(spans.values(), key=in_time_order)
        self.children: dict[str, list[Step]] = defaultdict(list)
        self.roots: list[Step] = []  # more than one if a parent span is missing
        for step in self.steps:
            (self.children[step.parent] if step.parent in spans else self.roots).append(step)
        self.top_down = self._descend(self.roots)  # every parent before its children
        if len(self.top_down) < len(spans):
            self._break_cycles()

    @property
    def root(self) -> Step | None:
        """The span with no parent, or else the earliest whose parent is missing."""
        return min(self.roots, key=lambda step: bool(step.parent), default=None)

    def _descend(self, tops: list[Step]) -> list[Step]:
        found, stack, children = [], tops[::-1], self.children
        while stack:
            found.append(step := stack.pop())
            if step.span in children:
                stack += children[step.span][::-1]
        return found

    def _break_cycles(self) -> None:
        reached = {step.span for step in self.top_down}
        for step in self.steps:
            if step.span in reached:
                continue
            # Following parents from an unreachable span must lead into the cycle.
            passed = set()
            while step.span not in passed:
                passed.add(step.span)
                step = self.by_id[step.parent]
            self.children[step.parent].remove(step)
            self.roots.append(step)
            freed = self._descend([step])
            self.top_down += freed
            reached.update(each.span for each in freed)


def _by_span(events: Iterable[Step]) -> dict[str, list[Step]]:
    grouped = defaultdict(list)
    for event in sorted(events, key=in_time_order):
        grouped[event.span].append(event)
    return grouped


def _with_events(step: Step, events: list[Step]) -> Step:
    step = replace(
        step,
        inputs=list(recent(joined(step.inputs, (event.inputs for event in events)))),
        outputs=list(joined(step.outputs, (event.outputs for event in events))),
        signals={name: value for each in (*reversed(events), step) for name, value in each.signals.items()},
    )
    for event in events:
        step.finish = step.finish or event.finish
        step.model = step.model or event.model
        step.response_id, step.request_id = step.response_id or event.response_id, step.request_id or event.request_id
        if step.kind == "llm" and not step.usage:
            step.usage, step.cost = event.usage, step.cost or event.cost
            step.usage_problem = event.usage_problem if event.usage else step.usage_problem
    return step
