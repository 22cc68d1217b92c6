"""Signals: the little that detectors need to know of a text, taken before anything redacts it.

A signal is plain data (flags, keyed hashes, shapes) and is kept on disk, so it must not hold content. Text that
would help a reader goes through `Lens.quote`, which leaves of it only what the pipeline may keep.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from capybara_collector.pipeline.jsontext import structure
from capybara_collector.pipeline.model import Cue, Role, Step

if TYPE_CHECKING:  # these two bring pydantic and protobuf, which readers of a store do without
    from capybara_collector.pipeline.component import Redactor
    from capybara_collector.pipeline.view import View

T = TypeVar("T")

_UNREAD: Any = object()


class Lens:
    """The two ways in which something of a text may be kept."""

    def __init__(self, key: bytes, redactors: Sequence[Redactor] = ()) -> None:
        self._hasher = blake2b(key=key, digest_size=6)
        self._redactors = redactors

    def hash(self, data: str | bytes) -> int:
        """Equal for equal data, and useless without the key."""
        hasher = self._hasher.copy()
        hasher.update(data.encode() if isinstance(data, str) else data)
        return int.from_bytes(hasher.digest())

    def quote(self, text: str) -> str:
        """The text with secrets masked, or nothing where content is dropped."""
        for redactor in self._redactors:
            text = redactor.quote(text)
        return text


class Reading:
    """One body, as all its extractors see it."""

    __slots__ = ("_json", "key", "lens", "role", "text")

    def __init__(self, role: Role, text: str, key: bytes, lens: Lens) -> None:
        self.role = role
        self.text = text
        self.key = key
        self.lens = lens
        self._json = _UNREAD

    @property
    def json(self) -> Any:
        """The object or array that the text spells, else None."""
        if self._json is _UNREAD:
            self._json = structure(self.text)
        return self._json


@dataclass(frozen=True)
class BodySignal(Generic[T]):
    """Extracted once from each distinct body with one of `roles`. A false value is not kept."""

    name: str
    roles: tuple[Role, ...]
    extract: Callable[[Reading], T | None]

    def of(self, cue: Cue | None) -> T | None:
        return cue.signals.get(self.name) if cue else None


@dataclass(frozen=True)
class SpanSignal(Generic[T]):
    """Extracted from each span as a whole, after the signals of its bodies. A false value is not kept."""

    name: str
    extract: Callable[[View, Lens], T | None]

    def of(self, step: Step) -> T | None:
        return step.signals.get(self.name)


Signal = BodySignal[Any] | SpanSignal[Any]

# Equal where the text is. Pairing tells concurrent calls of one tool apart by it.
IDENTITY = BodySignal("id", ("call", "result"), lambda reading: reading.lens.hash(reading.key))
