"""Splits a run into the JSON parts that its web page loads.

The server builds parts on demand, and an export embeds them all. Parts refer to tree rows (nodes) by position.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.debugger.explain import explain, has_explanation
from capybara_collector.pipeline import jsontext
from capybara_collector.pipeline.model import Message, Score, Step
from capybara_collector.report import labels, units
from capybara_collector.report.explanation import topics
from capybara_collector.report.json_documents import Document, run_list_document, score_document
from capybara_collector.report.plumbing import plumbing
from capybara_collector.report.run_tree import Exchange, Node, RunTree
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import FindingRow, RunRow
from capybara_collector.viewer.web.charts import context_chart, cost_chart
from capybara_collector.viewer.web.debugging import blame_document, unsupported_figures
from capybara_collector.viewer.web.evidence import Evidence

NODES_PER_PAGE = 200
TURNS_PER_PAGE = 20


def message_document(message: Message) -> Document:
    labels = {"name": message.name, "id": message.call_id, "failed": message.failed, "score": message.score}
    return {"role": message.role, "text": message.body.text} | {name: v for name, v in labels.items() if v}


class RunParts:
    """Builds one run's outline and its named parts, such as `node/3` or `cost/0`."""

    def __init__(
        self, stored: StoredRun, findings: list[FindingRow], encode: Callable[[Message], Any] = message_document
    ) -> None:
        self._findings = findings
        self.stored, self.tree, self._encode = stored, RunTree(stored), encode
        self._walk = list(self.tree.walk())
        self._nodes = [node for _, _, node in self._walk]
        self.position = {node.span: i for i, node in enumerate(self._nodes) if isinstance(node, Step)}

    def outline(self, row: RunRow, scores: Iterable[Score]) -> Document:
        """Return the data for the first screen: summary, findings and tree rows."""
        run = self.stored.run
        nodes = [self._row(depth, node, row.start_ns) | {"turn": self._turn_of(node)} for depth, _, node in self._walk]
        if folded := plumbing(run, [finding.span_id for finding in self._findings]):
            depths = {id(node): depth for depth, _, node in self.tree.walk(folded)}
            for document, node in zip(nodes, self._nodes, strict=True):
                document |= {"main_depth": depths[id(node)]} if id(node) in depths else {"plumbing": True}
        return run_list_document(row) | {
            "facts": labels.run_facts(row)[1:],
            "duration_ms": (row.end_ns - row.start_ns) / 1e6,
            "question": self._said(run.question_span, self.stored.question()),
            "answer": self._said(run.answer_span, self.stored.answer()),
            "finding_details": [self._finding(finding) for finding in reversed(self._findings)],
            "score_details": [score_document(each) | {"text": _score_text(each)} for each in scores],
            "unsupported": unsupported_figures(self.stored, self._findings),
            "nodes": nodes,
            "turns": len(run.llm_calls),
            "nodes_per_page": NODES_PER_PAGE,
            "turns_per_page": TURNS_PER_PAGE,
        }

    def part(self, name: str) -> Any:
        """Build the named part. Raises KeyError for a name not in `names`."""
        kind, _, number = name.partition("/")
        make, count = self._makers[kind]
        if not (number.isdecimal() and len(number) < 10 and int(number) < count):
            raise KeyError(name)
        return make(int(number))

    def names(self) -> Iterator[str]:
        return (f"{kind}/{number}" for kind, (_, count) in self._makers.items() for number in range(count))

    @cached_property
    def _makers(self) -> dict[str, tuple[Callable[[int], Any], int]]:
        """Each kind of part, with its builder and count. Register a new view's data here."""
        nodes = len(self._nodes)
        return {
            "notes": (self._notes, -(-nodes // NODES_PER_PAGE)),
            "words": (self._words, -(-nodes // NODES_PER_PAGE)),
            "node": (self._node, nodes),
            "earlier": (self._earlier, nodes),
            "turns": (self._turns, -(-len(self.stored.run.llm_calls) // TURNS_PER_PAGE)),
            "cost": (lambda _: cost_chart(self.stored.run, self.position), 1),
            "context": (lambda _: context_chart(self.stored, self.position), 1),
            "blame": (lambda _: blame_document(self.stored, self._findings, self.position), 1),
            "explain": (lambda _: topics(explain(self.stored)) if has_explanation(self.stored) else [], 1),
        }

    def _said(self, span: str | None, text: str | None) -> Document | None:
        return {"node": self.position[span], "text": text} if span else None

    def _row(self, depth: int, node: Node, origin: int) -> Document:
        row = {"depth": depth, "name": labels.name(self.tree, node), "failed": node.failed}
        if isinstance(node, ToolCall):
            return row | {"id": self._stand_in_ids[id(node)], "kind": "tool", "at": (node.time - origin) / 1e6}
        length = node.end - node.start
        row |= {"id": node.span, "kind": node.kind, "at": (node.start - origin) / 1e6, "ms": length / 1e6}
        row["took"] = units.duration(length)
        if node.own_id:
            row["own_id"] = node.own_id
        return row

    def _turn_of(self, node: Node) -> int:
        """The turn, from 0, in which the conversation shows this node, or else the next to start."""
        call = self.tree.call_of(node)
        shown_in = call and (call.read_by or call.asked_by)
        step = shown_in.step if shown_in else node if isinstance(node, Step) else node.step
        turns = self.stored.run.llm_calls
        if step.span in self._turn_numbers:
            return self._turn_numbers[step.span]
        return min(bisect_left(turns, step.start, key=lambda turn: turn.step.start), len(turns) - 1)

    @cached_property
    def _turn_numbers(self) -> dict[str, int]:
        return {span: number for number, call in enumerate(self.stored.run.llm_calls) for span in call.spans}

    @cached_property
    def _stand_in_ids(self) -> dict[int, str]:
        return {id(call): f"call-{number}" for number, call in enumerate(self.stored.run.tool_calls, 1)}

    def _finding(self, finding: FindingRow) -> Document:
        fields = {field: getattr(finding, field) for field in ("type", "severity", "summary", "fingerprint", "muted")}
        return fields | {"node": self.position.get(finding.span_id), "exhibits": self._evidence.exhibits(finding)}

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self.tree, self._nodes, self.position)

    def _page(self, number: int) -> list[Node]:
        return self._nodes[number * NODES_PER_PAGE : (number + 1) * NODES_PER_PAGE]

    def _notes(self, number: int) -> list[tuple[str, str]]:
        """Return each row's subject and failure. These need content, so they load as the tree is scrolled."""
        return [(labels.subject(self.tree, node), self._failure(node)) for node in self._page(number)]

    def _words(self, number: int) -> list[list[Any]]:
        """Return the messages to search for a page of nodes, with repeated history included only once."""
        seen: set[bytes] = set()
        words = []
        for earlier, inputs, outputs in map(self._exchange, self._page(number)):
            messages = [*(each for each in earlier if each.body.key not in seen), *inputs, *outputs]
            seen.update(each.body.key for each in messages)
            words.append(self._encoded(messages))
        return words

    def _node(self, position: int) -> Document:
        node = self._nodes[position]
        earlier, inputs, outputs = self._exchange(node)
        return {
            "failure": self._failure(node),
            "earlier": len(earlier),
            "inputs": self._encoded(inputs),
            "outputs": self._encoded(outputs),
            **(self._span_details(node) if isinstance(node, Step) else {"facts": [], "tables": []}),
        }

    def _earlier(self, position: int) -> list[Any]:
        return self._encoded(self._exchange(self._nodes[position]).earlier)

    def _turns(self, number: int) -> list[Document]:
        calls = self.stored.run.llm_calls[number * TURNS_PER_PAGE : (number + 1) * TURNS_PER_PAGE]
        return [self._turn(call) for call in calls]

    def _turn(self, call: Call) -> Document:
        step = self.stored.run.tree.by_id[call.step.span]
        earlier, inputs, outputs = self._exchange(step)
        # Some sources record a tool's work on its own span alone.
        if not any(message.role == "result" for message in inputs):
            readers = self.stored.arguments, self.stored.result
            told = [each(read) for read in self._read_by[step.span] for each in readers]
            inputs = [*filter(None, told), *inputs]
        return {
            "node": self.position[step.span],
            "facts": _facts(call.step),
            "failure": self._failure(step),
            "earlier": len(earlier),
            "inputs": self._encoded(inputs),
            "outputs": self._encoded(outputs),
        }

    @cached_property
    def _read_by(self) -> dict[str, list[ToolCall]]:
        calls = defaultdict(list)
        for call in self.stored.run.tool_calls:
            if call.read_by:
                calls[call.read_by.step.span].append(call)
        return calls

    def _exchange(self, node: Node) -> Exchange:
        return self.tree.exchange(node, self._content_spans.get(node.span) if isinstance(node, Step) else None)

    @cached_property
    def _content_spans(self) -> dict[str, str]:
        return {call.step.span: call.content_span for call in self.stored.run.llm_calls}

    def _span_details(self, step: Step) -> Document:
        rest = self.stored.details(step.span)
        ids = {"span": step.span, "own id": step.own_id, "scope": step.scope, "status message": rest.status_message}
        own = ids | {"start": units.iso_time(step.start), "attributes dropped by the sender": rest.dropped_attributes}
        tables = [
            ("Attributes", rest.attributes),
            *((f"Event: {each.name}", {"time": units.iso_time(each.time)} | each.attributes) for each in rest.events),
            *(("Link", {"trace": each.trace, "span": each.span} | each.attributes) for each in rest.links),
            ("Span", {name: value for name, value in own.items() if value}),
            ("Resource", rest.resource),
        ]
        return {
            "facts": _facts(self.tree.billed.get(step.span, step)),
            "tables": [(title, _as_text(table)) for title, table in tables if table],
        }

    def _failure(self, node: Node) -> str:
        return labels.failure(self.tree, node) if node.failed else ""

    def _encoded(self, messages: Iterable[Message]) -> list[Any]:
        return [self._encode(self._named(message)) for message in messages]

    def _named(self, message: Message) -> Message:
        if message.role == "result" and not message.name and (tool := self.tree.tools_by_call.get(message.call_id)):
            return Message(message.body, message.call_id, tool, message.failed)
        return message


def _score_text(score: Score) -> str:
    return score.label or labels.score_value(score.value or 0)


def _as_text(table: dict[str, Any]) -> list[tuple[str, str]]:
    """Convert values to text, since a browser would round a 64-bit number."""
    return [(name, value if isinstance(value, str) else jsontext.dumps(value)) for name, value in table.items()]


def _facts(step: Step) -> list[str]:
    facts = [step.model, units.duration(step.end - step.start)]
    if step.usage or (step.kind == "llm" and not step.failed):
        facts += labels.billing_facts(step)
    if step.finish not in ("", "stop", "tool_call"):
        facts.append(f"stopped by {step.finish}")
    return list(filter(None, facts))
