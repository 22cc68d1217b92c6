"""Lengths of time, as people write them."""

import re
from typing import Any

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_TERM = re.compile(rf"(\d+(?:\.\d*)?|\.\d+) *({'|'.join(_UNITS)}) *")

# A whole duration, for the JSON Schema.
PATTERN = rf"^ *(0|((\d+(\.\d*)?|\.\d+) *({'|'.join(_UNITS)}) *)+)$"


def parse_duration(value: Any) -> float:
    """Seconds, from Go's spelling (`200ms`, `1h30m`), with days and weeks added."""
    text = str(value).strip().lower()
    if text == "0":
        return 0.0
    if not text or _TERM.sub("", text):
        raise ValueError(f"expected a duration such as 200ms, 5s or 1h, not {value!r}")
    return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in ("h", "m", "s") if seconds and seconds % _UNITS[unit] == 0), "ms")
    return f"{seconds / _UNITS[unit]:.15g}{unit}" if seconds else "0s"
