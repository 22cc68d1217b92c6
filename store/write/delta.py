"""A model call repeats the conversation so far.

An exporter and its writer both remember each run's last one, so only what is new is sent and looked up in the store.
"""

from collections.abc import Mapping, Sequence
from itertools import count

from msgspec import Struct

from capybara_collector.pipeline.caches import RecentCache
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Message
from capybara_collector.store.schema.codec import Reference

_LONG = 16  # messages; a shorter conversation is as quickly encoder again
_MEMORY = 8 * 2**20
_MESSAGE = 256  # bytes, less its text. This is all that the writer counts, so it is never the first to forget

_numbers = count(1)  # never used twice, since a writer may outlive a `DeltaEncoder`


class DeltaHeader(Struct, array_like=True, frozen=True, gc=False):
    """Numbers a conversation. It begins with the one that it `follows`, unless that is 0."""

    number: int
    follows: int


class MissingBaseError(CapybaraError):
    """The writer lacks a conversation that another follows. Nothing was written."""


class DeltaEncoder:
    """The exporter's end."""

    def __init__(self) -> None:
        self._last: RecentCache[str, tuple[int, Sequence[Message], int]] = RecentCache(_MEMORY)

    def shorten(self, trace: str, messages: Sequence[Message]) -> tuple[DeltaHeader | None, Sequence[Message]]:
        """The link, and the messages that the writer still needs."""
        if len(messages) < _LONG:
            return None, messages
        follows, earlier, weight = self._last.get(trace) or (0, (), 0)
        if messages[: len(earlier)] != earlier:
            follows, earlier, weight = 0, (), 0
        rest, number = messages[len(earlier) :], next(_numbers)
        for message in rest:
            weight += _MESSAGE + len(message.body.text or "")
        self._last.put(trace, (number, messages, weight), weight)
        return DeltaHeader(number, follows), rest


class _Conversation(Struct, gc=False):
    number: int
    stamp: int  # of its run
    messages: list[Reference]


class DeltaDecoder:
    """The writer's end. It holds bodies' ids, so it is not to be used after a rollback."""

    def __init__(self) -> None:
        self._last: RecentCache[str, _Conversation] = RecentCache(_MEMORY)
        self._stamps: Mapping[str, int] = {}

    def begin(self, stamps: Mapping[str, int]) -> None:
        """Call for each write, with its runs' new stamps. A run that others have touched may have lost its bodies."""
        self._stamps = stamps
        for trace, stamp in stamps.items():
            if last := self._last.get(trace):
                last.stamp += 1
                if last.stamp != stamp:
                    self._last.forget(trace)

    def lengthen(self, trace: str, link: DeltaHeader, messages: list[Reference]) -> list[Reference]:
        """The whole conversation. Raises ForgottenError."""
        if link.follows:
            if not (last := self._last.get(trace)) or last.number != link.follows:
                raise MissingBaseError("a conversation must be sent again in full")
            messages = last.messages + messages
        self._last.put(trace, _Conversation(link.number, self._stamps[trace], messages), _MESSAGE * len(messages))
        return messages
