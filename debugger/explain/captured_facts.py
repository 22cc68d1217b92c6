"""Reads what a capture states in a span's attributes."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class CapturedFacts:
    """The attributes under `capybara.PREFIX`. Any sender may have set them, so a value of another type is none."""

    def __init__(self, attributes: Mapping[str, Any], prefix: str) -> None:
        self._attributes, self._prefix = attributes, f"capybara.{prefix}."

    def get(self, name: str, kind: type[T]) -> T | None:
        value = self._attributes.get(self._prefix + name)
        return value if type(value) is kind else None

    def __bool__(self) -> bool:
        return any(name.startswith(self._prefix) for name in self._attributes)
