"""Encodes a captured run as JSON, whatever values the program put in it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Set

from .errors import BadValueError, ErrorGuard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_BYTES = 128 * 2**20
_MAX_DEPTH = 64
# Objects that all refer to one another have too many paths to walk. After so many failures, only the top is kept.
_MANY_FAILURES, _SHALLOW_DEPTH = 100, 4
_WRITTEN_AS_TEXT = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")


def _plain(value: Any) -> Any:
    """Convert a value to the nearest JSON type."""
    kind = type(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return list(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if isinstance(value, BaseException):
        return f"{kind.__name__}: {value}"
    if hasattr(kind, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in kind.__dataclass_fields__}
    if hasattr(kind, "__members__"):  # an enum
        return value.value
    for method in ("model_dump", "tolist", "isoformat"):  # Pydantic, NumPy and dates
        if hasattr(kind, method):
            return getattr(value, method)()
    if kind.__module__.partition(".")[0] in _WRITTEN_AS_TEXT:
        return str(value)
    raise BadValueError(f"a value of type {kind.__name__} cannot be written as JSON")


_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_plain).encode


def encode(run: dict[str, Any]) -> bytes:
    try:
        text = _encode(run)
    except Exception:
        failures: list[Exception] = []
        text = _encode(_with_placeholders(run, (), failures))
        if failures:
            with ErrorGuard("commit"):
                raise failures[0] from None
    if len(text) > _MAX_BYTES:
        raise BadValueError(f"the run is over the limit of {_MAX_BYTES // 2**20} MiB")
    return text.encode()


def _with_placeholders(value: Any, within: tuple[int, ...], failures: list[Exception]) -> Any:
    """Copy a value, replacing whatever cannot be encoded with its type's name."""
    try:
        if isinstance(value, float):
            return value if abs(value) < float("inf") else None
        if value is None or isinstance(value, (str, int)):
            _encode(value)  # an int may have too many digits
            return value
        if id(value) in within or len(within) > (_MAX_DEPTH if len(failures) < _MANY_FAILURES else _SHALLOW_DEPTH):
            raise BadValueError(f"a {type(value).__name__} holds itself, or is nested too deeply")
        within = (*within, id(value))
        if isinstance(value, dict):
            return {str(key): _with_placeholders(each, within, failures) for key, each in list(value.items())}
        if isinstance(value, (list, tuple)):
            return [_with_placeholders(each, within, failures) for each in value]
        return _with_placeholders(_plain(value), within, failures)
    except Exception as error:
        failures.append(error)
        return f"<{type(value).__name__}>"
