"""A stored run's span tree, prepared for display."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.pipeline.model import Message, Step
from capybara_collector.report.turns import split_turn
from capybara_collector.store.queries.stored_run import StoredRun

Node = Step | ToolCall


class Exchange(NamedTuple):
    """A span's messages: inputs repeated from earlier turns, new inputs, and outputs."""

    earlier: list[Message]  # what it was given that earlier turns were given too
    new: list[Message]
    outputs: list[Message]


class RunTree:
    """A run's spans as a tree, with a stand-in node for each tool call that has no span."""

    def __init__(self, stored: StoredRun) -> None:
        self.stored = stored
        run = stored.run
        self.billed = {call.step.span: call.step for call in run.billed}
        self.tool_calls = {call.step.span: call for call in run.tool_calls if call.call}
        self.counted = {call.step.span for call in (*run.llm_calls, *run.retrievals)} | {*self.billed, *self.tool_calls}
        self.counted_in = {call.step.span: call.counted_in for call in run.llm_calls if call.counted_in}
        self._stand_ins: dict[str, list[Node]] = defaultdict(list)
        for call in run.tool_calls:
            if not call.call:
                self._stand_ins[(call.asked_by or call).step.span].append(call)

    def walk(self, folded: Collection[str] = ()) -> Iterator[tuple[int, bool, Node]]:
        """Yield each node depth first, as (depth, whether it is the last child, node).

        The spans in `folded` are left out, and their children take their places.
        """
        tree = self.stored.run.tree
        stack: list[tuple[int, bool, Node]] = [(0, True, root) for root in reversed(tree.roots)]
        while stack:
            yield (entry := stack.pop())
            depth, _, node = entry
            if isinstance(node, Step):
                children = self._unfolded_children(node, folded) if folded else self.children(node)
                stack += [(depth + 1, not i, child) for i, child in enumerate(reversed(children))]

    def _unfolded_children(self, step: Step, folded: Collection[str]) -> list[Node]:
        found: list[Node] = []
        waiting = self.children(step)[::-1]
        while waiting:
            if isinstance(node := waiting.pop(), Step) and node.span in folded:
                waiting += self.children(node)[::-1]
            else:
                found.append(node)
        return found

    def children(self, step: Step) -> list[Node]:
        return [*self.stored.run.tree.children.get(step.span, ()), *self._stand_ins.get(step.span, ())]

    def call_of(self, node: Node) -> ToolCall | None:
        return node if isinstance(node, ToolCall) else self.tool_calls.get(node.span)

    def exchange(self, node: Node, content_span: str | None = None) -> Exchange:
        """Return a node's messages. Pass `content_span` if they were recorded on another span."""
        stored = self.stored
        span = (content_span or node.span) if isinstance(node, Step) else None
        inputs, outputs = ([], []) if span is None else (stored.inputs(span), stored.outputs(span))
        if call := self.call_of(node):
            inputs = inputs or [*filter(None, [stored.arguments(call)])]
            return Exchange([], inputs, outputs or [*filter(None, [stored.result(call)])])
        return Exchange(*split_turn(inputs), outputs)

    def lacks_content(self, node: Node) -> bool:
        """Whether the node's content was dropped. One that has no messages is judged by the run's first calls."""
        run = self.stored.run
        for each in (node, *(call.step for call in run.llm_calls[:1]), *run.tool_calls[:1]):
            _, inputs, outputs = self.exchange(each)
            if inputs or outputs:
                return any(message.body.text is None for message in (*inputs, *outputs))
        return False

    @cached_property
    def tools_by_call(self) -> dict[str, str]:
        """Tool names by call id. Most conventions label a result with its call id but not its tool."""
        tools: dict[str, str] = {}
        for call in self.stored.run.tool_calls:
            if call.call_id and tools.setdefault(call.call_id, call.tool) != call.tool:
                tools[call.call_id] = ""  # an id that is used again names no one tool
        return tools
