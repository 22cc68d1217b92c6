"""The base of every component's settings, and the value types that they share."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(rf"(\d+(?:\.\d*)?|\.\d+)({'|'.join(_UNITS)})")


def parse_duration(value: Any) -> float:
    """Seconds, from Go's spelling (`200ms`, `1h30m`), with days added."""
    text = str(value).strip().lower()
    if text == "0":
        return 0.0
    if not text or _TERM.sub("", text):
        raise ValueError(f"expected a duration such as 200ms, 5s or 1h, not {value!r}")
    return sum(float(number) * _UNITS[unit] for number, unit in _TERM.findall(text))


def format_duration(seconds: float) -> str:
    unit = next((unit for unit in ("h", "m", "s") if seconds and seconds % _UNITS[unit] == 0), "ms")
    return f"{seconds / _UNITS[unit]:.15g}{unit}" if seconds else "0s"


# Held as seconds.
Duration = Annotated[
    float, BeforeValidator(parse_duration, json_schema_input_type=str), PlainSerializer(format_duration)
]


class Settings(BaseModel):
    """Unknown keys are errors. Give a secret the type `SecretStr`, so that it is never printed."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, coerce_numbers_to_str=True)

    def store_path(self) -> Path | None:
        """The file that this component stores runs in, if it is a store. State is kept beside it."""
        return None
