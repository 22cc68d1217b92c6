"""Takes batches from a queue, as many as should go out together."""

import asyncio
import time
from collections.abc import Sequence

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.batching import Batching
from capybara_collector.pipeline.sending.queue import DurableQueue, Entry


class Batcher:
    """Shared by the consumers of one data type. What it waits for is already safe on disk."""

    def __init__(self, queue: DurableQueue, data_type: DataType, batch_settings: Sequence[Batching]) -> None:
        self._queue = queue
        self._data_type = data_type
        self._wish = min(batch_settings, default=None)  # the least patient
        self._turn = asyncio.Lock()
        # Never cancelled for being late, which could lose what it has just taken: the next request gets that.
        self._taking: asyncio.Task[list[Entry]] | None = None

    async def next(self, room: int) -> list[Entry]:
        """About `room` bytes at most. Empty once the queue has ended and is used up."""
        async with self._turn:
            if not (wish := self._wish):
                return await self._queue.take(self._data_type, room)
            entries: list[Entry] = []
            size, more = 0, await self._take(room, None)
            deadline = time.monotonic() + wish.timeout
            while more:
                entries += more
                room -= sum(len(entry.payload) for entry in more)
                size += sum(wish.measure(self._data_type, entry.payload) for entry in more)
                left = deadline - time.monotonic()
                more = await self._take(room, left) if size < wish.min_size and room > 0 and left > 0 else []
            return entries

    def close(self) -> None:
        if self._taking:
            self._taking.cancel()

    async def _take(self, room: int, patience: float | None) -> list[Entry]:
        self._taking = taking = self._taking or asyncio.create_task(self._queue.take(self._data_type, room))
        await asyncio.wait([taking], timeout=patience)
        if not taking.done():
            return []
        self._taking = None
        return taking.result()
