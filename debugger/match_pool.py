"""An index of unmatched calls or messages, which lets thousands be matched in linear time."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

MOST_CANDIDATES = 200


class MatchPool(Generic[T]):
    """An ordered set of items, each indexed under several keys. Items are compared by identity."""

    def __init__(self, items: Iterable[T], keys_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._keys_of = keys_of
        # Unlike a dict, an OrderedDict finds its first item at once however many were removed before it.
        self._items: OrderedDict[int, tuple[T, set[Hashable]]] = OrderedDict()
        self._by_key: dict[Hashable, OrderedDict[int, T]] = defaultdict(OrderedDict)
        for item in items:
            self.add(item)

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[T]:
        return (item for item, _ in self._items.values())

    def __contains__(self, item: T) -> bool:
        return id(item) in self._items

    def add(self, item: T) -> None:
        if id(item) not in self._items:
            _, keys = self._items[id(item)] = item, set(self._keys_of(item))
            for key in keys:
                self._by_key[key][id(item)] = item

    def remove(self, item: T) -> None:
        for key in self._items.pop(id(item))[1]:
            del self._by_key[key][id(item)]

    def candidates(self, keys: Iterable[Hashable], last_first: bool = False) -> Iterator[T]:
        """Yield up to `MOST_CANDIDATES` items for each key in turn."""
        for key in keys:
            if key in self._by_key:
                items = self._by_key[key].values()
                yield from islice(reversed(items) if last_first else items, MOST_CANDIDATES)
