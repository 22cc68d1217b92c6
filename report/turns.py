"""Separates a model call's new messages from the conversation history that it repeats."""

from collections.abc import Sequence

from capybara_collector.pipeline.model import Message

_SAID_BY_MODEL = ("assistant", "thinking", "call")
_SETUP = ("system", "tools")


def split_turn(inputs: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """Split a model call's inputs into earlier messages (with instructions and tool definitions) and new ones."""
    start = len(inputs)
    # A prefilled assistant message at the end belongs to this turn.
    while start and inputs[start - 1].role in _SAID_BY_MODEL + _SETUP:
        start -= 1
    while start and inputs[start - 1].role not in _SAID_BY_MODEL:
        start -= 1
    rest = inputs[start:]
    return [*inputs[:start], *(m for m in rest if m.role in _SETUP)], [m for m in rest if m.role not in _SETUP]
