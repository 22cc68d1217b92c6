"""Finds secrets in two steps: hyperscan names candidates in one pass over the bytes, and `re` confirms them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...pipeline.memo import Memo
from ..search import Search
from .cards import names_an_id
from .escapes import Unescaped
from .patterns import Pattern

MASK = re.compile(r"\[REDACTED:[a-z_]{1,24}\]")

# The names of attributes whose whole value is a credential.
CREDENTIAL_KEY = r"authorization|cookie|api[-_]?key|auth[-_]token|security[-_]token|secret_access_key"

_OTHER_CANDIDATES = (
    r"\\u00[02-7][0-9a-fA-F]|\\/",  # an escape that could hide a part of any secret
    r"[\x07-\x0b]\x18[\x80-\xff]{5,8}[\x01-\x7f]",  # in protobuf, an integer value as long as a card number
    rf"(?i:{CREDENTIAL_KEY})\x12",  # in protobuf, the end of such a key
)
_JSON_BEFORE_NUMBER = re.compile(r'["\[}](?:[\s\d\[\]},:.eE+-]|true|false|null)*(?<=[:,\[\s])$')
_JSON_AFTER_NUMBER = re.compile(r"\s*[,\]}]")
_LOOK_BACK = 128
_MEMO_BYTES = 16 << 20


def mask_of(kind: str) -> str:
    return f"[REDACTED:{kind}]"


class Secret(NamedTuple):
    kind: str
    head: str  # the fixed prefix, with nothing of the secret part: safe to show
    text: str  # all of it: hash it, never keep it


class Hit(NamedTuple):
    """A secret, and the bytes to replace to be rid of it."""

    start: int
    end: int
    mask: bytes
    secret: Secret
    leak: bool


class Scanner:
    """For one thread at a time."""

    def __init__(self, patterns: tuple[Pattern, ...], more_candidates: tuple[str, ...] = ()) -> None:
        self._patterns = patterns
        expressions = (*(p.gate or p.candidate for p in patterns), *_OTHER_CANDIDATES, *more_candidates)
        self._gated = {index: Search((p.candidate,)) for index, p in enumerate(patterns) if p.gate}
        self._search = Search(expressions, once=tuple(self._gated))
        self._pieces: Memo[bytes, Sequence[Hit]] = Memo(_MEMO_BYTES)
        if more_candidates:
            self._search(b"")  # A user's that does not compile must stop start-up, not refuse every batch.

    def candidates(self, data: bytes) -> list[int]:
        """Where secrets may be, in text or in protobuf: the offset of a byte in each, in order."""
        found = self._search(data)
        return sorted(end - 1 for _, end in self._past_gates(found, data)) if found else []

    def find(self, data: bytes, key: str = "") -> list[Hit]:
        """The secrets in a string, which may be the value of the attribute `key`. In order, none overlapping."""
        if data.isdigit() and names_an_id(key):
            return []
        hits: list[Hit] = []
        end = 0
        for offset in self.candidates(data):
            if offset < end:
                continue
            # A conversation's messages are JSON objects, so the pieces between braces repeat from call to call.
            start, end = data.rfind(b"{", end, offset + 1) + 1, data.find(b"{", offset + 1)
            end = len(data) if end < 0 else end
            piece = data[start:end]
            if (found := self._pieces.get(piece)) is None:
                found = list(self._confirm(piece))
                self._pieces.keep(piece, found, len(piece) + 300 * len(found))
            hits += [Hit(start + hit.start, start + hit.end, hit.mask, hit.secret, hit.leak) for hit in found]
        return hits

    def mask(self, data: bytes, key: str = "") -> bytes:
        # Once more after each change: a mask can set free a neighbour that was joined to its secret.
        while hits := self.find(data, key):
            parts, position = [], 0
            for hit in hits:
                parts += [data[position : hit.start], hit.mask]
                position = hit.end
            data = b"".join([*parts, data[position:]])
        return data

    def _past_gates(self, matches: list[tuple[int, int]], data: bytes) -> list[tuple[int, int]]:
        found = []
        for index, end in matches:
            gated = self._gated.get(index)
            found += [(index, each) for _, each in gated(data)] if gated else [(index, end)]
        return found

    def _confirm(self, piece: bytes) -> Iterator[Hit]:
        plain = Unescaped(piece.decode(errors="surrogateescape"))
        data = plain.text.encode(errors="replace")
        indexes = {index for index, _ in self._past_gates(self._search(data), data)}
        patterns = [self._patterns[index] for index in sorted(indexes) if index < len(self._patterns)]
        found = [each for pattern in patterns for each in _matches(pattern, plain.text)]
        position = size = 0  # one place in the source, in characters and in bytes

        def advance(to: int) -> int:
            nonlocal position, size
            size += len(plain.source[position:to].encode(errors="surrogateescape"))
            position = to
            return size

        for start, end, pattern, head in _merged(found):
            text = plain.text[start:end].encode(errors="replace").decode()
            # A number in JSON must stay one: what a string would need there depends on how deeply it is nested.
            mask = "0" if text.isdigit() and _is_json_number(plain.text, start, end) else mask_of(pattern.kind)
            first, last = advance(plain.in_source(start)), advance(plain.in_source(end))
            yield Hit(first, last, mask.encode(), Secret(pattern.kind, head, text), pattern.leak)


_Match = tuple[int, int, Pattern, str]


def _matches(pattern: Pattern, text: str) -> Iterator[_Match]:
    for match in pattern.regex.finditer(text):
        start = match.start("secret")
        if length := pattern.measure(match) if pattern.measure else match.end("secret") - start:
            yield match.start() if pattern.leak else start, start + length, pattern, match["head"] * pattern.leak


def _merged(matches: list[_Match]) -> list[_Match]:
    """Overlapping matches become one, named after the first of them that is a leak."""
    merged: list[_Match] = []
    for match in sorted(matches, key=lambda each: each[0]):
        if merged and match[0] < merged[-1][1]:
            last = merged.pop()
            named = last if last[2].leak or not match[2].leak else match
            match = (last[0], max(last[1], match[1]), named[2], named[3])
        merged.append(match)
    return merged


def _is_json_number(text: str, start: int, end: int) -> bool:
    # Far into a long array, its bracket is out of sight and the view may begin inside a word.
    before = text[:start] if start <= _LOOK_BACK else "[" + text[start - _LOOK_BACK : start].lstrip("truefalsn")
    return bool(_JSON_AFTER_NUMBER.match(text, end) and _JSON_BEFORE_NUMBER.search(before))
