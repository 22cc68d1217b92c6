"""Groups queued batches into requests of the size that the batching settings ask for."""

import asyncio
import time
from collections.abc import Callable, Sequence

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.batching import Batching
from capybara_collector.pipeline.sending.queue import DurableQueue, Entry

# Takes a batch as protobuf. If it must not be sent yet, returns a function that says whether it now may.
Postpone = Callable[[bytes], Callable[[], bool] | None]

_POLL_SECONDS = 0.1  # between looks at the postponed entries


class Batcher:
    """Takes entries from a queue until a request is large enough or its timeout passes.

    One data type's consumers share it. Waiting risks nothing, as the entries are on disk.
    """

    def __init__(
        self,
        queue: DurableQueue,
        data_type: DataType,
        batch_settings: Sequence[Batching],
        postpone: Postpone | None = None,
    ) -> None:
        self._postpone = postpone
        self._postponed: list[tuple[Entry, Callable[[], bool] | None]] = []
        self._queue = queue
        self._data_type = data_type
        self._batching = min(batch_settings, default=None)  # the one with the shortest timeout
        self._lock = asyncio.Lock()
        # A `take` that times out is kept for the next request. Cancelling it could lose entries it has just taken.
        self._taking: asyncio.Task[list[Entry]] | None = None

    async def next(self, room: int) -> list[Entry]:
        """Return the next request's entries, up to about `room` bytes.

        Empty once the queue has ended and is drained.
        """
        async with self._lock:
            if not (batching := self._batching):
                return await (self._take(room, None) if self._postpone else self._queue.take(self._data_type, room))
            entries: list[Entry] = []
            size, more = 0, await self._take(room, None)
            deadline = time.monotonic() + batching.timeout
            while more:
                entries += more
                room -= sum(len(entry.payload) for entry in more)
                size += sum(batching.measure(self._data_type, entry.payload) for entry in more)
                left = deadline - time.monotonic()
                more = await self._take(room, left) if size < batching.min_size and room > 0 and left > 0 else []
            return entries

    def close(self) -> None:
        if self._taking:
            self._taking.cancel()

    async def _take(self, room: int, timeout: float | None) -> list[Entry]:
        """Take entries that may be sent now. Postponed ones let later ones pass, and stay queued when it ends."""
        if not (postpone := self._postpone):
            return await self._take_any(room, timeout)
        while True:
            taken = await self._take_any(room, _POLL_SECONDS if timeout is None and self._postponed else timeout)
            entries, self._postponed = self._postponed + [(entry, postpone(entry.payload)) for entry in taken], []
            due = []
            for entry, is_due in entries:
                if is_due is None or is_due():
                    due.append(entry)
                else:
                    self._postponed.append((entry, is_due))
            if due or timeout is not None or not (taken or self._taking):
                return due

    async def _take_any(self, room: int, timeout: float | None) -> list[Entry]:
        self._taking = taking = self._taking or asyncio.create_task(self._queue.take(self._data_type, room))
        await asyncio.wait([taking], timeout=timeout)
        if not taking.done():
            return []
        self._taking = None
        return taking.result()
