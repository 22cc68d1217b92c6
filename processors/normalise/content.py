"""Moves a span's content out of its attributes and events, into messages."""

from collections.abc import Callable
from typing import Any

from ...pipeline.model import Message, Role, Step
from ...pipeline.values import Attributes
from .conversation import Conversations, is_conversation
from .documents import document_parts, query_part
from .layout import Layout
from .parts import Part
from .payloads import arguments_text, result_of, text_of
from .rules import EventRole
from .sources import IndexedSource, Source, nest

Sides = tuple[list[Message], list[Message]]  # inputs and outputs
_Read = Callable[[Source, Attributes, Step], list[Message]]


class ContentReader:
    def __init__(self) -> None:
        self._conversations = Conversations()
        self._message = self._conversations.message
        # For each kind of span, the rules that fill its inputs and its outputs, in order, and how each is read.
        plain = [("input", self._plain("user", "input"))], [("output", self._plain("assistant", "output"))]
        self._plans: dict[str, tuple[list[tuple[str, _Read]], list[tuple[str, _Read]]]] = {
            "llm": (
                [("tools", self._definitions), ("system", self._spoken("system")), ("input", self._spoken("user"))],
                [
                    ("thinking", self._spoken("thinking")),
                    ("output", self._spoken("assistant")),
                    ("tool_calls", self._spoken("assistant")),
                ],
            ),
            "tool": ([("input", self._arguments)], [("output", self._result)]),
            "retrieval": ([("input", self._query)], [("output", self._documents)]),
            "agent": plain,
            "other": plain,
        }

    def take(self, layout: Layout, attributes: Attributes, step: Step) -> Sides:
        """The messages in `attributes`, which loses the keys that held them."""
        sides: Sides = [], []
        taken: list[Source] = []
        for messages, plan in zip(sides, self._plans[step.kind], strict=True):
            for slot, read in plan:
                sources = layout.content.get(slot, ())
                for source in sources:
                    if found := read(source, attributes, step):
                        messages += found
                        # A second copy of the conversation would grow with every turn and add nothing.
                        taken += sources if slot == "input" and step.kind == "llm" else (source,)
                        break
        for source in taken:
            for key in source.keys:
                attributes.pop(key, None)
        return sides

    def take_message_event(self, role: EventRole, attributes: Attributes) -> Sides:
        """An event that is one message: a log record's body, or else the event's attributes."""
        message = attributes.pop("body", None) or attributes.pop("gen_ai.event.content", None)
        if message is None:
            keys = tuple(key for key in attributes if not key.startswith(("gen_ai.", "event.")))
            message = nest(keys, [attributes.pop(key) for key in keys])
        speaker: Role = "assistant" if role == "reply" else "result" if role == "tool" else role
        messages = self._conversations.read_one(message, speaker)
        return ([], messages) if role == "reply" else (messages, [])

    def _spoken(self, role: Role) -> _Read:
        def read(source: Source, attributes: Attributes, _: Step) -> list[Message]:
            if isinstance(source, IndexedSource):
                return self._conversations.read_indexed(source, attributes, role)
            return self._conversations.read(source.get(attributes), role)

        return read

    def _plain(self, speaker: Role, role: Role) -> _Read:
        spoken = self._spoken(speaker)

        def read(source: Source, attributes: Attributes, step: Step) -> list[Message]:
            if isinstance(source, IndexedSource) or is_conversation(value := source.get(attributes)):
                return spoken(source, attributes, step)
            return self._whole(role, value)

        return read

    def _whole(self, role: Role, value: Any) -> list[Message]:
        return [self._message(Part(role, text))] if (text := text_of(value)) else []

    def _definitions(self, source: Source, attributes: Attributes, _: Step) -> list[Message]:
        return self._whole("tools", source.get(attributes))

    def _arguments(self, source: Source, attributes: Attributes, step: Step) -> list[Message]:
        text = arguments_text(source.get(attributes))
        return [self._message(Part("call", text, step.call_id, step.tool))] if text else []

    def _result(self, source: Source, attributes: Attributes, step: Step) -> list[Message]:
        if (value := source.get(attributes)) is None:
            return []
        text, failed = result_of(value)
        return [self._message(Part("result", text, step.call_id, step.tool, failed))]

    def _query(self, source: Source, attributes: Attributes, _: Step) -> list[Message]:
        return [self._message(query_part(value))] if (value := source.get(attributes)) else []

    def _documents(self, source: Source, attributes: Attributes, _: Step) -> list[Message]:
        return list(map(self._message, document_parts(value))) if (value := source.get(attributes)) else []
