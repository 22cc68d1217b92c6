"""A bounded cache for hot loops."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_ENTRY_OVERHEAD = 200


class Memo(dict[K, V]):
    """A dict that starts over once it weighs `budget` bytes, so that a hit costs only a dict lookup."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._weight = 0

    def keep(self, key: K, value: V, weight: int = 0) -> V:
        weight += _ENTRY_OVERHEAD
        self._weight += weight
        if self._weight > self._budget:
            self.clear()
            self._weight = weight
        self[key] = value
        return value
