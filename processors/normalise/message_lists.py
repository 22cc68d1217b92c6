"""Parses JSON lists of messages incrementally.

A run's next list usually extends its last, so only the rest is parsed.
"""

from collections.abc import Callable

import msgspec
from xxhash import xxh3_128

from capybara_collector.pipeline.caches import RecentCache
from capybara_collector.pipeline.model import Message

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_LONG = 4096  # characters; a shorter list is as quickly read again
_CACHE_BYTES = 8 * 2**20  # bytes of all the lists whose messages are held


class _Read(msgspec.Struct, gc=False):
    length: int  # up to its closing bracket
    digest: bytes
    messages: list[Message]


_NOTHING = _Read(0, b"", [])


class IncrementalListParser:
    """Remembers each run's last message list, to parse only what the next one appends."""

    def __init__(self) -> None:
        self._last: RecentCache[object, _Read] = RecentCache(_CACHE_BYTES)

    def read(self, text: str, run: object, messages_of: Callable[[list[msgspec.Raw]], list[Message]]) -> list[Message]:
        """The messages in a JSON list.

        `messages_of` must not depend on a piece's neighbours. Raises ValueError if the text is no JSON list.
        """
        if len(text) < _LONG or text[-1] != "]":
            return messages_of(_split(text))
        data, last = memoryview(text.encode()), self._last.get(run, _NOTHING)
        known = min(last.length, len(data) - 1)
        hasher, rest = xxh3_128(data[:known]), data[known:]
        extends = last.messages and rest[0] == ord(",") and hasher.digest() == last.digest
        pieces = _split(b"[" + rest[1:]) if extends else None
        messages = last.messages + messages_of(pieces) if pieces else messages_of(_split(data))
        hasher.update(rest[:-1])
        self._last.put(run, _Read(len(data) - 1, hasher.digest(), messages), len(data))
        return messages
