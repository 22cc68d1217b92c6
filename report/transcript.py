"""A run as a compact conversation, for `show --transcript` and the MCP server.

Each message is given once, on one line, so that recorded text cannot pass for another message.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from capybara_collector.debugger.call_records import CallRecord, call_records
from capybara_collector.pipeline.model import Message
from capybara_collector.report import labels, units
from capybara_collector.report.run_tree import RunTree
from capybara_collector.report.safe_text import safe, shortened
from capybara_collector.report.sessions import Session
from capybara_collector.report.turns import split_turn
from capybara_collector.store.queries.long_runs import too_long
from capybara_collector.store.reader import FindingRow, Reader, RunRow

# How many characters are shown of a message, by its role.
_LENGTHS = {"user": 1000, "assistant": 1000, "output": 1000, "result": 500, "media": 40}
_OTHER_LENGTH = 240
_LISTED_FINDINGS = 10
_LISTED_DOCUMENTS = 5
_WORDS = {"call": "arguments", "input": "query"}


def transcript(store: Reader, row: RunRow) -> Iterator[str]:
    """Yield the lines of a run: its facts, findings and scores, and then every call in time order."""
    findings = store.findings(row.key)[::-1]
    yield f"run {store.short_id_of(row)} · {row.status}"
    yield from labels.run_facts(row)
    if row.replay_of:
        yield f"a replay of {safe(row.replay_of, 32)}"
    if too_long(store.db, [row.key]):
        yield "This run is over the limit of spans, so only the first are shown."
    yield from map(finding_line, findings[:_LISTED_FINDINGS])
    if (more := len(findings) - _LISTED_FINDINGS) > 0:
        yield f"! and {units.plural(more, 'more finding')}, marked below"
    for score in store.scores(row.key):
        if score.comment:
            yield f"score {labels.score(score)}: {shortened(score.comment, _OTHER_LENGTH)}"
    yield ""
    yield from _Conversation(RunTree(store.load(row.key)), findings).lines()


def session_transcript(store: Reader, session: Session) -> Iterator[str]:
    yield f"session {safe(session.id)} · {units.plural(len(session.exchanges), 'run')}"
    for each in session.exchanges:
        yield ""
        yield from transcript(store, each.run)


def finding_line(finding: FindingRow) -> str:
    weight = "muted" if finding.muted else finding.severity
    return f"! {safe(finding.type, 40)} ({weight}) on [{finding.span_id}]: {safe(finding.summary, 400)}"


class _Conversation:
    """Writes a run's calls, and remembers what has been said, since every model call repeats it."""

    def __init__(self, tree: RunTree, findings: list[FindingRow]) -> None:
        self._tree, self._stored, run = tree, tree.stored, tree.stored.run
        self._turns = {call.step.span: call for call in run.llm_calls}
        self._marks: dict[str, list[str]] = defaultdict(list)
        for finding in findings:
            self._marks[finding.span_id].append(f"!{safe(finding.type, 40)}")
        self._said: set[bytes] = set()
        self._unanswered: set[bytes] = set()  # prompts shown since the last reply, which a retry sends again
        self._agents: set[str] = set()

    def lines(self) -> Iterator[str]:
        stored, records = self._stored, call_records(self._stored)
        first = next(iter(stored.run.llm_calls), None)
        opening = [message.body.text for message in stored.inputs(first.content_span)] if first else []
        if (question := stored.question()) and question not in opening:
            yield f"user: {shortened(question, _LENGTHS['user'])}"
        for record in records:
            yield from self._turn(record) if record.kind == "llm" else self._tool_or_retrieval(record)
        if not self._said.issuperset(stored.answer_keys()):
            yield f"answer: {shortened(stored.answer() or labels.NOT_KEPT, _LENGTHS['assistant'])}"
        shown = {record.step.span for record in records}
        for step in stored.run.tree.steps:
            if step.span not in shown and (step.failed or step.span in self._marks):
                why = labels.failure(self._tree, step) if step.failed else ""
                facts = [f"[{step.span}] {step.kind} {labels.name(self._tree, step)}", *self._marks.get(step.span, ())]
                yield " · ".join(filter(None, [*facts, shortened(why, _OTHER_LENGTH)]))

    def _turn(self, record: CallRecord) -> Iterator[str]:
        call = self._turns[record.step.span]
        earlier, new = split_turn(self._stored.inputs(call.content_span))
        yield from self._messages([each for each in earlier if each.role == "system" and self._is_unsaid(each)], "")
        if call.owner not in self._agents:
            self._agents.add(call.owner)
            if history := sum(each.role in ("user", "assistant") and self._is_unsaid(each) for each in earlier):
                yield f"({units.plural(history, 'earlier message')}, in [{call.content_span}])"
        prompts = [each for each in new if each.role != "result" and each.body.key not in self._unanswered]
        self._unanswered.update(each.body.key for each in prompts)
        yield from self._messages(prompts, "")
        asked = ", ".join(each.name for each in record.outputs if each.role == "call")
        finish = "" if record.step.finish in ("stop", "tool_call") else record.step.finish
        yield self._heading(record, "model", asked and f"calls {asked}", finish and f"finish {finish}")
        yield from self._failure(record)
        yield from self._messages([each for each in record.outputs if each.role != "call"])
        if record.outputs and not asked:
            self._unanswered.clear()

    def _tool_or_retrieval(self, record: CallRecord) -> Iterator[str]:
        yield self._heading(record, "earlier tool" if record.is_history else record.kind)
        yield from self._messages([*record.inputs, *record.outputs[:_LISTED_DOCUMENTS]])
        if (more := len(record.outputs) - _LISTED_DOCUMENTS) > 0:
            yield f"  ({units.plural(more, 'more document')})"
        yield from self._failure(record)

    def _heading(self, record: CallRecord, kind: str, *facts: str) -> str:
        step = record.step
        own = ["no span of its own"] if record.stand_in else [labels.took(step), *self._marks.get(step.span, ())]
        parts = [f"[{step.span}] {kind} {record.name}", record.agent and f"in {record.agent}", *facts, *own]
        return " · ".join(safe(part, 160) for part in [*parts, "FAILED" * record.failed] if part)

    def _failure(self, record: CallRecord) -> Iterator[str]:
        if record.failed and not record.stand_in:
            why = labels.failure(self._tree, record.step)
            if not any(why == f"failed: {safe(each.body.text or '')}" for each in record.outputs):
                yield f"  {shortened(why, _LENGTHS['result'])}"

    def _is_unsaid(self, message: Message) -> bool:
        return message.body.key not in self._said

    def _messages(self, messages: Sequence[Message], indent: str = "  ") -> Iterator[str]:
        for message in messages:
            self._said.add(message.body.key)
            text = labels.NOT_KEPT if message.body.text is None else message.body.text
            if message.role in ("assistant", "thinking") and not text.strip():
                continue
            name = _WORDS.get(message.role, message.role)
            if message.role == "document":
                name = labels.message(message)
            yield f"{indent}{name}: {shortened(text, _LENGTHS.get(message.role, _OTHER_LENGTH)) or '(empty)'}"
