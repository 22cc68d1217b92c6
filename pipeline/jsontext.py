"""JSON as programs really write it."""

import json
import re
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode

# A backslash pair or a whole surrogate pair is kept; what is left to match is half of a pair.
_SURROGATE = re.compile(r"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)


def loads(text: str | bytes | msgspec.Raw) -> Any:
    """Parse JSON, also with Python's NaN and Infinity or half a surrogate pair. Raises ValueError."""
    try:
        try:
            return _decode(text)
        except ValueError:
            source = text if isinstance(text, str) else str(text, errors="replace")
            return json.loads(_SURROGATE.sub(lambda match: match[1] or "\\ufffd", source), strict=False)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def structure(text: str) -> Any:
    """The object or array that `text` spells, else None."""
    if text.lstrip()[:1] not in ("{", "["):
        return None
    try:
        return loads(text)
    except ValueError:
        return None


def dumps(value: Any) -> str:
    return _encode(value).decode()
