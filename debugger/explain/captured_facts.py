"""Reads the `capybara.*` span attributes that an SDK capture records."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class CapturedFacts:
    """Typed access to the attributes under `capybara.PREFIX`.

    Any sender can set them, so a value of the wrong type reads as None.
    """

    def __init__(self, attributes: Mapping[str, Any], prefix: str) -> None:
        self._attributes, self._prefix = attributes, f"capybara.{prefix}."

    def get(self, name: str, kind: type[T]) -> T | None:
        value = self._attributes.get(self._prefix + name)
        return value if type(value) is kind else None

    def __bool__(self) -> bool:
        return any(name.startswith(self._prefix) for name in self._attributes)
