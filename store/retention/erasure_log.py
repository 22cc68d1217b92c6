"""A store's record of deleted runs, as a pipeline's eraser uses it."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from capybara_collector.pipeline.erasure.contracts import Follower, Unread
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.opening import opened
from capybara_collector.store.retention import erasures
from capybara_collector.store.retention.pruner import Pruner
from capybara_collector.store.write.writer import Writer


class StoredErasures:
    """An `ErasureLog`. `with_writer(work, *args)` calls `work(writer, *args)`, perhaps in another process."""

    def __init__(self, with_writer: Callable[..., Awaitable[Any]]) -> None:
        self._with_writer = with_writer

    async def erased(self) -> list[str]:
        traces: list[str] = await self._with_writer(_on_database, erasures.erased)
        return traces

    async def erase(self, traces: list[str]) -> None:
        while await self._with_writer(_erase_some, traces):
            pass

    async def unread(self, follower: Follower, pruned_before: int) -> Unread | None:
        unread: Unread | None = await self._with_writer(_on_database, erasures.unread, follower, pruned_before)
        return unread

    async def acknowledge(self, follower: Follower, last: int) -> None:
        await self._with_writer(_on_database, erasures.acknowledge, follower, last)


def erased_in(store: Location, traces: Iterable[str]) -> list[str]:
    """Those of these runs that were erased on request. Raises CapybaraError."""
    with opened(store) as db:
        return erasures.erased(db, list(traces))


def _on_database(writer: Writer, work: Callable[..., Any], *args: Any) -> Any:
    return work(writer.db, *args)


def _erase_some(writer: Writer, traces: list[str]) -> bool:
    """One step. The sweeper then clears the search index and the log."""
    return any(True for _ in Pruner(writer).erase(traces))
