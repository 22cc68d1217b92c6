"""The mutable state of a Claude Code session's spans, while its log is being read.

A span is sent again whenever it changes. The store keeps the version with the later end, so every change advances the
end by at least a nanosecond. What is stored then depends only on the lines read, not on where reading paused.
"""

from dataclasses import dataclass, field

from capybara_collector.pipeline.jsontext import dumps
from capybara_collector.receivers.files.batch_builder import FileSpan, SpanOrigin
from capybara_collector.receivers.files.formats.claude.messages import text_part
from capybara_collector.receivers.files.formats.values import Record, usage_attributes

ROOT = "session"
SERVICE = "claude-code"


def message(role: str, part: Record) -> Record:
    return {"role": role, "parts": [part]}


@dataclass(eq=False, slots=True)
class Thread:
    """The main conversation or a subagent's, which becomes an agent span."""

    run: str
    id: str
    origin: SpanOrigin
    project: str
    start: int
    parent: str = ""
    name: str = SERVICE
    clock: int = 0
    changes: int = 0
    failed: bool = False
    prompt: str = ""  # the first
    command: str = ""  # the last slash command since the model spoke
    unsent: list[Record] = field(default_factory=list)  # messages that the model has not answered yet

    def advance(self, time: int) -> None:
        self.clock = max(self.clock, time)
        self.changes += 1

    def add_input(self, role: str, part: Record) -> None:
        """Queue a message as input to the next model call."""
        self.unsent.append(message(role, part))
        if role == "user" and not self.prompt and part.get("type") == "text":
            self.prompt = part["content"]

    def take_unsent(self) -> list[Record]:
        # A command is a prompt only if the model answers it: /review is, /clear is not.
        if self.command and not any(each["role"] == "user" for each in self.unsent):
            self.add_input("user", text_part(self.command))
        taken, self.unsent, self.command = self.unsent, [], ""
        return taken

    def span(self) -> FileSpan:
        opening = [message("user", text_part(self.prompt))] if self.prompt else []
        asked = opening + [each for each in self.unsent if each["role"] == "user" and each not in opening]
        attributes = {
            "gen_ai.agent.name": self.name,
            "gen_ai.conversation.id": self.run,
            "capybara.project": self.project or None,
            "gen_ai.input.messages": dumps(asked) if asked else None,
        }
        # End after the spans inside it, whose ends have advanced by no more than this.
        end = self.clock + 2 * self.changes + (self.parent not in ("", ROOT))
        return FileSpan(self.run, self.id, self.parent, "agent", self.name, self.start, end, attributes, self.failed)


@dataclass(eq=False, slots=True)
class ModelResponse:
    """One model response, which the log spreads over several lines."""

    thread: Thread
    id: str
    model: str
    start: int
    inputs: str | None
    end: int = 0
    counts: list[int] = field(default_factory=lambda: [0] * 5)
    parts: list[Record] = field(default_factory=list)
    finish: str = ""
    tier: str | None = None
    _part_hashes: set[int] = field(default_factory=set)

    def new_among(self, parts: list[Record]) -> list[Record]:
        """The parts that no earlier line of this response had."""
        hashes = [hash(dumps(part)) for part in parts]
        new = [part for part, each in zip(parts, hashes, strict=True) if each not in self._part_hashes]
        self._part_hashes.update(hashes)
        return new

    def span(self) -> FileSpan:
        attributes = {
            "gen_ai.provider.name": "anthropic",
            "gen_ai.response.model": self.model or None,
            "gen_ai.response.id": self.id,
            "gen_ai.response.finish_reasons": [self.finish] if self.finish else None,
            "gen_ai.input.messages": self.inputs,
            "gen_ai.output.messages": dumps([{"role": "assistant", "parts": self.parts}]) if self.parts else None,
            "capybara.tier": self.tier,
            **usage_attributes(self.counts),
        }
        name = f"chat {self.model}".strip()
        return FileSpan(self.thread.run, self.id, self.thread.id, "llm", name, self.start, self.end, attributes)


@dataclass(eq=False, slots=True)
class ToolExecution:
    """One tool call and its result, which become a tool span."""

    thread: Thread
    id: str
    name: str
    arguments: object
    start: int
    end: int
    result: str | None = None
    failed: bool = False

    def argument(self, key: str) -> str:
        value = self.arguments.get(key) if isinstance(self.arguments, dict) else None
        return value if type(value) is str else ""

    def span(self) -> FileSpan:
        attributes = {
            "gen_ai.tool.name": self.name,
            "gen_ai.tool.call.id": self.id,
            "gen_ai.tool.call.arguments": None if self.arguments is None else dumps(self.arguments),
            "gen_ai.tool.call.result": self.result,
        }
        thread, name = self.thread, f"execute_tool {self.name}"
        return FileSpan(thread.run, self.id, thread.id, "tool", name, self.start, self.end, attributes, self.failed)


@dataclass(eq=False, slots=True)
class Incident:
    """A compaction, an interruption or an API error."""

    thread: Thread
    name: str
    time: int
    attributes: Record = field(default_factory=dict)
    error: str = ""

    def span(self) -> FileSpan:
        thread, time = self.thread, self.time
        own = f"{self.name}:{thread.id}:{time}"
        return FileSpan(
            thread.run, own, thread.id, "other", self.name, time, time, self.attributes, bool(self.error), self.error
        )
