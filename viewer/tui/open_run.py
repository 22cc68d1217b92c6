"""The view model of the run on screen."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.pipeline import jsontext
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Score, Step
from capybara_collector.report import labels
from capybara_collector.report.plumbing import plumbing
from capybara_collector.report.run_tree import Node, RunTree
from capybara_collector.store.queries.findings import SEVERITIES, FindingFilter, FindingRow
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.store.reader import RunRow
from capybara_collector.store.schema.words import unescaped

T = TypeVar("T")

OVERVIEW = 0  # the position of the row that stands for the whole run; spans follow it, depth first
_GONE = "That run is no longer in the store."


class TreeRow(NamedTuple):
    """A node of the span tree, with its depth and whether it is the last child."""

    depth: int
    last: bool
    node: Node


class Caption(NamedTuple):
    """The text shown beside a span's name: its arguments in brief, and why it failed."""

    gist: str
    failure: str


class RunVersion(NamedTuple):
    """The values compared to detect that a stored run has changed."""

    row: RunRow
    findings: list[FindingRow]
    records: int
    store: str
    scores: list[Score]

    @staticmethod
    def read(reader: LiveReader, key: int) -> "RunVersion | None":
        if not (row := reader.runs_by_key([key]).get(key)):
            return None
        findings = reader.findings(key, None, FindingFilter(muted=False))[::-1]
        return RunVersion(row, findings, reader.records_of(key), reader.store_id, reader.scores(key))


def identity(node: Node) -> Hashable:
    """Return a key for a node that is stable across reloads of the run."""
    return node.span if isinstance(node, Step) else (node.tool, node.call_id, node.time)


def row_of(reader: LiveReader, key: int) -> RunRow:
    if not (row := reader.runs_by_key([key]).get(key)):
        raise CapybaraError(_GONE)
    return row


def _parents(rows: dict[int, TreeRow]) -> dict[int, int]:
    parents, above = {}, [OVERVIEW]
    for position, row in rows.items():
        above[row.depth + 1 :] = [position]
        parents[position] = above[row.depth]
    return parents


class OpenRun:
    """A run prepared for drawing, with its spans numbered by `position` in the tree.

    It is built on a query worker's thread, and only that thread may read its content.
    """

    def __init__(self, reader: LiveReader, version: RunVersion) -> None:
        self.version, self.row = version, version.row
        self.name = reader.short_id(self.row.key, self.row.own_id, self.row.trace)
        self.tree = RunTree(reader.load(self.row.key))
        self.tree_rows = {position: TreeRow(*each) for position, each in enumerate(self.tree.walk(), 1)}
        self.positions = {identity(tree_row.node): position for position, tree_row in self.tree_rows.items()}
        self.parents = _parents(self.tree_rows)
        # The same rows and parents, with the framework's plumbing left out.
        self.main_rows, self.main_parents = self.tree_rows, self.parents
        if folded := plumbing(self.tree.stored.run, [finding.span_id for finding in version.findings]):
            self.main_rows = {self.positions[identity(each[2])]: TreeRow(*each) for each in self.tree.walk(folded)}
            self.main_parents = _parents(self.main_rows)
        self.failed: set[int] = set()
        for position, (_, _, node) in self.tree_rows.items():
            if node.failed or ((call := self.tree.call_of(node)) and call.failed):
                self.failed.add(position)
        self.findings: dict[int, list[FindingRow]] = defaultdict(list)  # the worst first
        for finding in sorted(version.findings, key=lambda each: -SEVERITIES.index(each.severity)):
            self.findings[self.positions.get(finding.span_id, OVERVIEW)].append(finding)
        self.captions: dict[int, Caption] = {}

    def node(self, position: int) -> Node:
        return self.tree_rows[position].node

    def reading(self, read: Callable[[], T]) -> Callable[[LiveReader], T]:
        """Wrap `read` as a query that fails cleanly if the run has been pruned."""

        def query(reader: LiveReader) -> T:
            if not reader.holds(self.row):
                raise CapybaraError(_GONE)
            return read()

        return query

    def initial_position(self, problem: str | None) -> int:
        """Return the row to select first: `problem`, or else the worst finding, preferring one on the answer."""
        answer = self.tree.stored.run.answer_span

        def weight(finding: FindingRow) -> tuple[bool, int, bool]:
            sought = problem is not None and finding.fingerprint.startswith(problem)
            return sought, SEVERITIES.index(finding.severity), finding.span_id == answer

        worst = max(self.version.findings, key=weight, default=None)
        return self.positions.get(worst.span_id, OVERVIEW) if worst else OVERVIEW

    def position_of(self, record: CallRecord) -> int:
        calls = self.tree.stored.run.tool_calls if record.stand_in else ()
        own = (identity(call) for call in calls if (call.tool, call.time) == (record.name, record.time))
        return self.positions.get(next(own, record.step.span), OVERVIEW)

    def caption(self, position: int) -> Caption:
        if position not in self.captions:
            node = self.node(position)
            failure = labels.failure(self.tree, node) if position in self.failed else ""
            self.captions[position] = Caption(labels.gist(self.tree, node), failure)
        return self.captions[position]

    def evidence(self, finding: FindingRow) -> list[int]:
        """Return the positions of a finding's evidence. A tool call with no span is cited through its turn."""
        by_id, cited = self.tree.stored.run.tree.by_id, set(finding.evidence)
        spans = {step.span for step in by_id.values() if step.span in cited or step.own_id in cited} if cited else set()
        calls = [
            call
            for call in self.tree.stored.run.tool_calls
            if not call.call
            and call.tool == finding.tool
            and (call.step.span in spans or call.step.span == finding.span_id)
        ]
        spans -= {call.step.span for call in calls}
        return sorted(self.positions[each] for each in {*map(identity, calls), *spans} - {finding.span_id})

    def matches(self, pattern: re.Pattern[str]) -> Iterator[Hashable]:
        """Yield the spans whose name, findings, attributes or new messages match `pattern`."""
        seen: set[bytes] = set()
        for position, tree_row in self.tree_rows.items():
            if any(map(pattern.search, list(self._texts(position, seen)))):
                yield identity(tree_row.node)

    def first_match(self, pattern: re.Pattern[str]) -> int:
        stored = self.tree.stored
        if pattern.search(stored.answer() or "") or pattern.search(stored.question() or ""):
            return OVERVIEW
        return next((self.positions[each] for each in self.matches(pattern)), OVERVIEW)

    def _texts(self, position: int, seen: set[bytes]) -> Iterator[str]:
        node = self.node(position)
        yield labels.name(self.tree, node)
        yield from (f"{finding.type} {finding.summary}" for finding in self.findings.get(position, ()))
        earlier, new, outputs = self.tree.exchange(node)
        for message in (*(each for each in earlier if each.body.key not in seen), *new, *outputs):
            seen.add(message.body.key)
            yield unescaped(message.body.text or "")
        if isinstance(node, Step):
            rest = self.tree.stored.details(node.span)
            yield f"{node.name} {node.span} {node.own_id} {node.model} {rest.status_message}"
            yield jsontext.dumps([rest.attributes, [*map(asdict, rest.events)]])
