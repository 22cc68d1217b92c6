"""Masks secrets in requests, and the same ones in the plain values of views."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from ...analysis.secrets.leaks import default_scanner
from ...analysis.secrets.patterns import EMAIL, PHONE_NUMBER, SECRETS
from ...analysis.secrets.scanner import CREDENTIAL_KEY, Scanner
from ...analysis.secrets.wire import HIDDEN, WireEditor
from ...pipeline.batch import Batch
from ...pipeline.memo import Memo
from ...pipeline.values import Attributes
from .custom import KeyMask, PatternMask
from .settings import RedactSettings


class Masker:
    def __init__(self, settings: RedactSettings) -> None:
        keys = [re.escape(key) for key in settings.keys]
        patterns = SECRETS + (EMAIL,) * settings.emails + (PHONE_NUMBER,) * settings.phone_numbers
        key_ends = tuple(rf"""(?i:{key})[\x12\\"']""" for key in keys if key.isascii())
        self._scanner = Scanner(patterns, key_ends) if key_ends or patterns != SECRETS else default_scanner()
        # No scan of the encoded request can rule out a user's pattern: it may be anchored, or match what is escaped.
        self._all_suspect = bool(settings.patterns) or len(key_ends) < len(keys)
        self._custom: list[Callable[[str], str]] = []
        if settings.keys:
            self._custom.append(KeyMask(settings.keys))
        if settings.patterns:
            self._custom.append(PatternMask(settings.patterns))
        names = "|".join([rf"(?:.*[_-])?(?:{CREDENTIAL_KEY})", *keys])
        hidden_key = re.compile(rf"(?:.*\.)?(?:{names})", re.IGNORECASE)
        self._hides = lru_cache(4096)(lambda key: bool(hidden_key.fullmatch(key[-256:])))
        self._keys: Memo[str, str] = Memo(1 << 20)
        self._editor = WireEditor(self._bytes, self._hides)

    def suspects(self, wire: bytes) -> Sequence[int]:
        return range(len(wire)) if self._all_suspect else self._scanner.candidates(wire)

    def request(self, batch: Batch, suspects: Sequence[int]) -> None:
        if (wire := self._editor.rewrite(batch.wire, batch.request.DESCRIPTOR, suspects)) is not None:
            batch.replace(type(batch.request).FromString(wire))

    def text(self, text: str, key: str = "") -> str:
        data = text.encode(errors="replace")
        return text if (masked := self._bytes(data, key)) == data else masked.decode(errors="replace")

    def attributes(self, attributes: Attributes) -> Attributes:
        known = self._keys.get
        return {known(key) or self._key(key): self._value(value, key) for key, value in attributes.items()}

    def _key(self, key: str) -> str:
        return self._keys.keep(key, self.text(key), 2 * len(key))

    def _value(self, value: Any, key: str) -> Any:
        if self._hides(key):
            return [HIDDEN] if isinstance(value, list) else HIDDEN
        match value:
            case str():
                return self.text(value, key)
            case int() if type(value) is int and value >= (0 if self._all_suspect else 10**12):
                return value if (masked := self.text(str(value), key)) == str(value) else masked
            case bytes():
                return self._bytes(value, key)
            case list():
                return [self._value(item, key) for item in value]
            case dict():
                return self.attributes(value)
        return value

    def _bytes(self, data: bytes, key: str) -> bytes:
        data = self._scanner.mask(data, key)
        if not self._custom:
            return data
        text = data.decode(errors="surrogateescape")
        for mask in self._custom:
            text = mask(text)
        return text.encode(errors="surrogateescape")
