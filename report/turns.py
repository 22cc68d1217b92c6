"""What is new in a turn. Every model call repeats the conversation so far, and readers have seen that."""

from collections.abc import Sequence

from capybara_collector.pipeline.model import Message

_SAID_BY_MODEL = ("assistant", "thinking", "call")
_SETUP = ("system", "tools")


def split_turn(inputs: Sequence[Message]) -> tuple[list[Message], list[Message]]:
    """A model call's inputs, as what came earlier (instructions and tool definitions too) and what is new."""
    start = len(inputs)
    # Words put in the model's mouth at the very end are part of this turn.
    while start and inputs[start - 1].role in _SAID_BY_MODEL + _SETUP:
        start -= 1
    while start and inputs[start - 1].role not in _SAID_BY_MODEL:
        start -= 1
    rest = inputs[start:]
    return [*inputs[:start], *(m for m in rest if m.role in _SETUP)], [m for m in rest if m.role not in _SETUP]
