"""Small requests that come together go down the pipeline as one batch, and share its syncs and overheads."""

import asyncio
from contextlib import suppress

from capybara_collector.pipeline.batch import REQUEST_TYPES, Batch, Consumer
from capybara_collector.pipeline.errors import InternalError, PermanentError

_SMALL = 64 * 2**10  # bytes; a larger request pays its own way
_FULL = 2**20
# How long senders that were just answered have to come back, and how long a slow pool holds up the next.
_LINGER = 0.002
_LONGEST_WAIT = 0.05


class _Pool:
    def __init__(self) -> None:
        self.batches: list[Batch] = []
        self.size = 0
        self.complete = asyncio.Event()


class RequestCoalescer:
    """A consumer. A sender that is alone never waits."""

    def __init__(self, consume: Consumer) -> None:
        self._consume = consume
        self._filling: tuple[_Pool, asyncio.Task[None]] | None = None
        self._under_way: asyncio.Task[None] | None = None
        self._senders = 1  # how many were waiting or being served when the last pool was done

    async def __call__(self, batch: Batch) -> None:
        if len(batch.wire) > _SMALL:
            return await self._consume(batch)
        if self._filling is None or self._filling[0].size >= _FULL:
            pool = _Pool()
            self._filling = pool, asyncio.create_task(self._deliver(pool))
        pool, delivery = self._filling
        pool.batches.append(batch)
        pool.size += len(batch.wire)
        if len(pool.batches) >= self._senders or pool.size >= _FULL:
            pool.complete.set()
        try:
            await asyncio.shield(delivery)
        except (PermanentError, InternalError):
            if len(pool.batches) == 1:
                raise
            # What is wrong with one request must not cost the others.
            await self._consume(batch)

    async def _deliver(self, pool: _Pool) -> None:
        if self._under_way and not self._under_way.done():
            await asyncio.wait([self._under_way], timeout=_LONGEST_WAIT)
        if len(pool.batches) < self._senders and pool.size < _FULL:
            pool.complete.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER):
                    await pool.complete.wait()
        if self._filling and self._filling[0] is pool:
            self._filling = None
        self._under_way = asyncio.current_task()
        try:
            await self._consume(_joined(pool.batches))
        finally:
            self._senders = len(pool.batches) + (len(self._filling[0].batches) if self._filling else 0)


def _joined(batches: list[Batch]) -> Batch:
    first = batches[0]
    if len(batches) == 1:
        return first
    wire = b"".join([batch.wire for batch in batches])  # protobuf reads requests laid end to end as one
    return Batch(first.data_type, REQUEST_TYPES[first.data_type].FromString(wire), first.source, wire)
