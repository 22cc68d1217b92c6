"""Group commit: runs blocking writes on a thread, several at a time, so that they share one fsync."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")
T = TypeVar("T")


class GroupCommitWriter(Generic[Item]):
    """Writes items on its own thread. Items that arrive during a write are written together, and share one fsync."""

    def __init__(self, name: str, write: Callable[[list[Item]], None]) -> None:
        self._write = write
        self._thread = ThreadPoolExecutor(1, name)
        self._lock = asyncio.Lock()
        self._open_group: tuple[list[Item], asyncio.Task[None]] | None = None

    async def commit(self, item: Item) -> None:
        """Return once `item` is written. If the write raises, so does every commit of its group."""
        if self._open_group is None:
            group: list[Item] = []
            self._open_group = group, asyncio.create_task(self._write_group(group))
        group, task = self._open_group
        group.append(item)
        await asyncio.shield(task)

    async def call(self, work: Callable[[], T]) -> T:
        """Run other work on the same thread, between writes."""
        return await asyncio.wrap_future(self._thread.submit(work))

    async def close(self, last: Callable[[], None]) -> None:
        """Wait for the writes under way, run `last`, and end the thread."""
        async with self._lock:
            await self.call(last)
        self._thread.shutdown()

    async def _write_group(self, group: list[Item]) -> None:
        async with self._lock:
            self._open_group = None
            await self.call(lambda: self._write(group))
