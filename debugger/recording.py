"""A run's model replies and tool results as plain data, for replays and regression cases."""

import re

from msgspec import Struct

from capybara_collector.analysis.calls.tool_aliases import same_tool
from capybara_collector.debugger.equivalence import same_arguments, same_result
from capybara_collector.debugger.provider_replies import Embedding, NativeReply
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Role

SAID_BY_MODEL = ("thinking", "assistant", "call")
# Mastra records these in place of the parts of a request that are not text.
PREVIEW = re.compile(r"\[(?:tool: ([^\]\n]{1,200})|tool-result: [^\]\n]{1,200}|reasoning|image|file)\]")


class Part(Struct, frozen=True, omit_defaults=True):
    """One message, or one tool call or result within a message."""

    role: Role
    text: str
    call_id: str = ""
    name: str = ""
    hosted: bool = False  # a call that the provider ran itself, or its result


class Failure(Struct, frozen=True):
    """The type and message of a recorded exception."""

    type: str
    message: str


class RecordedCall(Struct, omit_defaults=True):
    """One recorded model call: the request's messages, and the reply or failure."""

    span: str
    model: str
    asked: list[Part]
    reply: list[Part]
    finish: str = ""
    failure: Failure | None = None
    within_tool: bool = False  # so it is not asked for when that tool's result is served
    context: bool = False  # of a neighbouring run: served if asked for, and never required
    native: NativeReply | None = None
    cloud: str = ""  # "azure" or "gemini", whose clients need variables of their own


class ToolUse(Struct, eq=False, omit_defaults=True):
    """One recorded tool call: its arguments, and its result or failure."""

    tool: str
    spans: list[str]  # every id by which a user may know it
    arguments: list[str]  # as the model asked and as the function got them, where either was recorded
    output: str | None = None  # what the function returned
    told: str | None = None  # what the model was given
    failure: Failure | None = None
    call_id: str = ""
    turn: str = ""  # the span of the turn that asked for it
    servable: bool = False  # a capybara SDK traced it, and so can stand in for it
    manners: list[str] = []  # "text" or "promise": how the function returned, which its output does not show
    context: bool = False  # of a neighbouring run, or of the conversation before this one
    follows_a_turn: bool = False  # it has a span, which began after a model call had

    @property
    def is_history(self) -> bool:
        """Whether it is known only from the conversation that the run began with."""
        return not self.turn and self.output is None and self.told is not None and not self.follows_a_turn

    def is_call(self, tool: str, arguments: str) -> bool:
        known = not self.arguments or any(same_arguments(each, arguments) for each in self.arguments)
        return known and same_tool(self.tool, tool)

    def gave(self, text: str) -> bool:
        """Return whether `text` reports this call's outcome.

        Frameworks reword exceptions, so a failure matches any text that contains its message.
        """
        if self.failure and self.failure.message and self.failure.message in text:
            return True
        return any(same_result(each, text) for each in (self.told, self.output) if each is not None)

    @property
    def result(self) -> str | None:
        return self.told if self.output is None else self.output


class RecordedRun(Struct, omit_defaults=True):
    """One of the runs in a recording."""

    trace: str
    question: str
    context: bool = False


class Recording(Struct, omit_defaults=True):
    """Everything needed to replay a run, independent of the store."""

    trace: str
    turns: list[RecordedCall]
    tools: list[ToolUse]
    command: list[str] = []  # untrusted, as is `cwd`
    cwd: str = ""
    failed: bool = False
    runs: list[RecordedRun] = []
    embeddings: list[Embedding] = []

    def tool_use(self, name: str) -> ToolUse:
        """Find a tool call by span id, call id, span id prefix, or the name of a tool that was called once."""
        found = (
            [use for use in self.tools if name in (*use.spans, use.call_id)]
            or [use for use in self.tools if use.tool == name and not use.context]
            or [use for use in self.tools if use.tool == name]
            or [use for use in self.tools if any(span.startswith(name.lower()) for span in use.spans)]
        )
        if name and len(found) == 1:
            return found[0]
        choices = [f"  {_handle(use, self.tools)}  {use.tool}" for use in (found or self.tools)[:20]]
        problem = "several tool calls" if found else "no tool call of this run"
        raise CapybaraError("\n".join([f"{name!r} names {problem}{':' if choices else ''}", *choices]))


def _handle(use: ToolUse, uses: list[ToolUse]) -> str:
    shared = sum(other.spans == use.spans for other in uses) > 1
    return use.call_id if shared and use.call_id else use.spans[0]
