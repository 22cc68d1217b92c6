"""Turns any value into JSON of bounded size, without changing it or consuming an iterator."""

import dataclasses
import datetime
import json
import math
import re
from collections import deque
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

_MAX_CHARACTERS = 1 << 20
_MAX_DEPTH = 32
_SHORT = 256
_NODE_COST = 8
_MAX_INTEGER_BITS = 4096
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")  # It differs in each run, so a replay would not know the call.

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def dumps(plain: Any) -> str:
    return sendable(_encode(plain))


def sendable(text: str) -> str:
    """Without lone surrogates, which OTLP cannot carry."""
    return text if text.isascii() else text.encode(errors="replace").decode()


class BoundedSerializer:
    """Serialises values within a size budget.

    Past it, lists and text are truncated but object fields are kept, so that the value's shape can still be checked.
    """

    def __init__(self) -> None:
        self.truncated = False
        self._left = _MAX_CHARACTERS
        self._ancestors: list[int] = []

    def text(self, value: object) -> str:
        """Text as it is, anything else as JSON."""
        plain = self.plain(value)
        return sendable(plain) if isinstance(value, str) and isinstance(plain, str) else dumps(plain)

    def append(self, items: list[Any], value: object) -> bool:
        """Add to a list that is recorded an item at a time. False once there is no room."""
        if self._left <= 0:
            self.truncated = True
            return False
        items.append(self.plain(value))
        return True

    def plain(self, value: Any) -> Any:
        self._left -= _NODE_COST
        kind = type(value)
        if kind is str:
            return self._cut(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() < _MAX_INTEGER_BITS else "<int>"
        if kind is float:
            return value if math.isfinite(value) else None
        if id(value) in self._ancestors:
            return "<circular>"
        if len(self._ancestors) >= _MAX_DEPTH:
            self.truncated = True
            return "<too deep>"
        self._ancestors.append(id(value))
        try:
            return self._object(value, kind)
        except Exception:
            return f"<{kind.__name__}>"
        finally:
            self._ancestors.pop()

    def _cut(self, text: str) -> str:
        if len(text) > _SHORT and len(text) > self._left:
            self.truncated = True
            text = f"{text[: max(self._left, _SHORT)]}…"
        self._left -= len(text)
        return text

    def _object(self, value: Any, kind: type) -> Any:
        # The class is asked, not the value, which as a lazy proxy would load itself to answer.
        if issubclass(kind, dict):
            return self._record(value.items())
        if issubclass(kind, list | tuple | deque | set | frozenset):
            items: list[Any] = []
            for item in value:
                if not self.append(items, item):
                    break
            return sorted(items, key=_encode) if issubclass(kind, set | frozenset) else items
        if hasattr(kind, "model_dump"):
            # Not in JSON mode, which would drain a field that holds a generator.
            return self.plain(value.model_dump(by_alias=True, warnings=False))
        if dataclasses.is_dataclass(kind):
            return self._record((each.name, getattr(value, each.name, None)) for each in dataclasses.fields(kind))
        if issubclass(kind, Mapping):
            return self._record(value.items())
        return self.plain(_simpler(value, kind))

    def _record(self, pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        fields = {}
        for key, value in pairs:
            if self._left < -_MAX_CHARACTERS // 8:
                self.truncated = True
                break
            name = self.plain(key)
            fields[name if type(name) is str else _encode(name)] = self.plain(value)
        return fields


def _simpler(value: Any, kind: type) -> Any:
    if issubclass(kind, Enum):
        return value.value
    if issubclass(kind, str):
        return str.__str__(value)
    for number in int, float:
        if issubclass(kind, number):
            return number(value)
    if issubclass(kind, datetime.date | datetime.time):
        return value.isoformat()
    if issubclass(kind, datetime.timedelta):
        return f"PT{value.total_seconds():f}S"
    if issubclass(kind, Decimal | UUID | PurePath) or kind.__module__ == "pydantic.networks":
        return str(value)
    if issubclass(kind, bytes | bytearray):
        return value.decode() if len(value) <= _MAX_CHARACTERS else f"<{len(value)} bytes>"
    if issubclass(kind, BaseException):
        return {"error": f"{kind.__name__}: {value}"}
    if kind.__module__ == "numpy" and value.size <= _MAX_CHARACTERS // _NODE_COST:
        return value.tolist()
    # The repr of a lazy collection, such as a query, may run it. A data frame's is safe, and short.
    if (hasattr(kind, "__iter__") or hasattr(kind, "__aiter__")) and not hasattr(kind, "__array__"):
        return f"<{kind.__name__}>"
    return _ADDRESS.sub("", repr(value)[:_MAX_CHARACTERS])
