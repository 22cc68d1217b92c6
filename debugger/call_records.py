"""Flattens a run into a list of model, tool and retrieval calls with their inputs and outputs."""

from collections.abc import Sequence

from msgspec import Struct

from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.pipeline.model import Kind, Message, Step
from capybara_collector.store.queries.stored_run import StoredRun


class CallRecord(Struct, eq=False, gc=False):
    """One model call, tool call or retrieval, as `diff` and `blame` see it."""

    kind: Kind  # llm, tool or retrieval
    name: str  # of the model, tool or retriever
    step: Step  # for a tool call with no span, the turn that shows it
    agent: str  # the name of the agent or tool that it works for
    time: int
    failed: bool
    inputs: Sequence[Message]  # a turn's new instructions and questions; a tool's arguments; a query
    outputs: Sequence[Message]
    asked_by: str = ""  # the span of the turn that asked for it
    stand_in: bool = False

    @property
    def span(self) -> str:
        """The span id to show: the source's own id, if it had one."""
        return self.step.own_id or self.step.span

    @property
    def is_history(self) -> bool:
        """Whether it is a tool call from before the run's first turn, known only from that turn's input."""
        return self.stand_in and not self.asked_by


def call_records(stored: StoredRun) -> list[CallRecord]:
    """Return the run's calls in time order."""
    stored.load_all()
    run = stored.run
    records = [_turn(stored, call) for call in run.llm_calls]
    records += [_tool_call(stored, call) for call in run.tool_calls]
    records += [_retrieval(stored, call) for call in run.retrievals]
    # A call known only from a turn's input has that turn's time, and came before it.
    return sorted(records, key=lambda record: (record.time, not record.is_history))


def text_of(messages: Sequence[Message], *roles: str) -> str:
    """Join the text of the messages with one of `roles`, or of all messages. Dropped content is skipped."""
    return "\n".join([m.body.text for m in messages if m.body.text and (not roles or m.role in roles)])


def _agent(stored: StoredRun, call: Call | None) -> str:
    owner = stored.run.tree.by_id.get(call.owner) if call else None
    # The root's name often holds an id or the question, which would make equivalent runs differ.
    return (owner.tool or owner.name) if owner and owner.parent else ""


def _turn(stored: StoredRun, call: Call) -> CallRecord:
    step = call.step
    asked = [message for message in stored.recent_inputs(call.content_span) if message.role in ("system", "user")]
    reply = stored.outputs(call.content_span)
    return CallRecord("llm", step.model or step.name, step, _agent(stored, call), step.start, step.failed, asked, reply)


def _tool_call(stored: StoredRun, call: ToolCall) -> CallRecord:
    given, result = ([each] if each else [] for each in (stored.arguments(call), stored.result(call)))
    asker = call.asked_by.step.span if call.asked_by else ""
    agent = _agent(stored, call.call or call.asked_by or call.read_by)
    return CallRecord("tool", call.tool, call.step, agent, call.time, call.failed, given, result, asker, not call.call)


def _retrieval(stored: StoredRun, call: Call) -> CallRecord:
    step, query, found = call.step, stored.inputs(call.content_span), stored.outputs(call.content_span)
    return CallRecord("retrieval", step.name, step, _agent(stored, call), step.start, step.failed, query, found)
