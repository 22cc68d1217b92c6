"""Queueing and retry, once for every exporter that sends over a network."""

import asyncio
import time
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..batch import Batch, DataType
from ..batching import Batching, capped, count_wire, halves
from ..component import Context, Exporter
from ..errors import PermanentError, RetryableError
from ..extension import Storage
from ..lease import Pins
from ..telemetry.traffic import ITEMS
from .gathering import Gatherer
from .meter import QueueMeter
from .queue import DurableQueue, QueueFullError, Usage
from .settings import MIB, QueuedSettings

S = TypeVar("S", bound=QueuedSettings)

_MAX_RETRY_AFTER = 3600
_REMIND_EVERY = 20  # failed tries


class MisdirectedError(RetryableError):
    """The address or credentials are wrong, not the batch. It is kept whatever `retry_on_failure` says."""


class OversizedError(PermanentError):
    """The upstream may take the same data in smaller requests."""


class _LeftForRestartError(Exception):
    pass


class QueuedExporter(Exporter[S]):
    """Subclasses write `send`. If they have a `start` or `stop`, it calls this one last."""

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        self.queue: DurableQueue | None = None
        self._merge_bytes = MIB  # batches that wait are sent together, up to this size
        self._draining = asyncio.Event()
        self._finished: list[asyncio.Event] = []
        self._failing: dict[DataType, str] = {}  # the reason last logged
        self._gatherers: list[Gatherer] = []
        self._meters: dict[DataType, QueueMeter] = {}
        self._pins = Pins()

    @abstractmethod
    async def send(self, data_type: DataType, wire: bytes) -> None:
        """Try once to deliver a request, given as protobuf. Raises RetryableError or PermanentError."""

    @property
    def queues(self) -> bool:
        return self.settings.sending_queue.enabled

    @property
    def queue_folder(self) -> Path:
        storage = self.context.extensions.get(self.settings.sending_queue.storage or "")
        return storage.folder(self.context.state_name) if isinstance(storage, Storage) else self.context.folder()

    async def start(self) -> None:
        limits = self.settings.sending_queue
        if not limits.enabled:
            return
        self.queue = DurableQueue(self.queue_folder, DataType, limits.max_set_aside_mib * MIB)
        for data_type in self.data_types:
            self._meters[data_type] = QueueMeter(self.context.meter, self.queue, data_type, limits)
            gatherer = Gatherer(self.queue, data_type, self._wishes(data_type))
            self._gatherers.append(gatherer)
            for _ in range(limits.num_consumers):
                self._finished.append(finished := asyncio.Event())
                self.context.spawn(self._consume(self.queue, data_type, gatherer, finished))

    async def export(self, batch: Batch) -> None:
        if self.queue is None:
            await self._send_unqueued(
                batch.data_type, capped(batch.data_type, batch.wire, self._wishes(batch.data_type))
            )
            return
        if batch.ticket:  # A worker's disk may vanish, so its source must keep the batch until it is sent.
            self._pins.add(batch.wire, batch.ticket)
        try:
            await self._enqueue(self.queue, batch)
        except RetryableError:
            self._pins.remove(batch.wire)
            raise

    async def drain(self) -> None:
        if self.queue is None:
            return
        self._draining.set()
        self.queue.end()
        for finished in self._finished:
            await finished.wait()
        for data_type in DataType:
            if left := (await self.queue.usage(data_type)).items:
                self.log.warning("%d %s are kept in the queue for the next start", left, _noun(data_type))

    async def stop(self) -> None:
        for gatherer in self._gatherers:
            gatherer.close()
        if self.queue:
            await self.queue.close()

    def _wishes(self, data_type: DataType) -> list[Batching]:
        return [*self.batching.get(data_type, ()), *self.settings.sending_queue.batching]

    async def _enqueue(self, queue: DurableQueue, batch: Batch) -> None:
        limits, more = self.settings.sending_queue, Usage(1, batch.size, len(batch.wire))
        while True:
            try:
                return await queue.put(batch.data_type, batch.wire, more.items, lambda u: limits.fits(u, more))
            except QueueFullError as error:
                if not limits.block_on_overflow:
                    raise RetryableError(f"{self.context.id}: {error}") from None
            await asyncio.sleep(0.1)

    async def _send_unqueued(self, data_type: DataType, parts: list[bytes]) -> None:
        """An item that is too large is refused only once the others are sent."""
        refusal = None
        while parts:
            try:
                await self.send(data_type, wire := parts.pop(0))
            except OversizedError as error:
                parts[:0] = smaller = halves(data_type, wire)
                refusal = refusal if smaller else error
        if refusal:
            raise refusal

    async def _consume(
        self, queue: DurableQueue, data_type: DataType, gatherer: Gatherer, finished: asyncio.Event
    ) -> None:
        try:
            while entries := await gatherer.next(self._merge_bytes):
                batches = [entry.payload for entry in entries]
                parts = capped(data_type, b"".join(batches), wishes) if (wishes := self._wishes(data_type)) else []
                for request in [[part] for part in parts] if len(parts) > 1 else [batches]:
                    await self._deliver(queue, data_type, request)
                await queue.remove(data_type, entries)
                self._pins.remove(*batches)
                del entries, batches, parts, request  # not held while idle
        except _LeftForRestartError:
            pass
        finally:
            finished.set()

    async def _deliver(self, queue: DurableQueue, data_type: DataType, batches: list[bytes]) -> None:
        """Return once all of it is sent or set aside."""
        wire = b"".join(batches)  # protobuf reads requests laid end to end as one
        try:
            await self._send_with_retries(data_type, wire)
            self._meters[data_type].sent(wire)
            return
        except OversizedError as error:
            self._merge_bytes = min(self._merge_bytes, len(wire) // 2)
            why = str(error)
            parts = _bisect(batches) or [[half] for half in halves(data_type, wire)]
        except PermanentError as error:
            why, parts = str(error), _bisect(batches)  # one batch's fault must not cost those merged with it
        except RetryableError as error:
            why, parts = f"{error}, and retry_on_failure allows no more tries", []
        for part in parts:
            await self._deliver(queue, data_type, part)
        if not parts:
            await self._set_aside(queue, data_type, wire, why)

    async def _send_with_retries(self, data_type: DataType, wire: bytes) -> None:
        retry, began = self.settings.retry_on_failure, time.monotonic()
        for attempt, backoff in enumerate(retry.delays()):
            try:
                await self.send(data_type, wire)
                break
            except RetryableError as error:
                self._meters[data_type].failed_tries.add(1)
                asked = min(error.retry_after or 0, _MAX_RETRY_AFTER)
                delay = max(backoff, asked)
                if not (isinstance(error, MisdirectedError) or retry.allows(time.monotonic() - began + delay)):
                    raise
                if self._failing.get(data_type) != str(error) or attempt % _REMIND_EVERY == _REMIND_EVERY - 1:
                    self._failing[data_type] = str(error)
                    self.log.warning("cannot send %s, which stay queued: %s", data_type, error)
            await self._pause(delay, at_least=asked)
        if self._failing.pop(data_type, None):
            self.log.info("sending %s again", data_type)

    async def _pause(self, delay: float, at_least: float = 0) -> None:
        """Draining cuts a pause short for one last try, unless the upstream asked for longer."""
        if self._draining.is_set():
            raise _LeftForRestartError
        earliest = time.monotonic() + at_least
        with suppress(TimeoutError):
            async with asyncio.timeout(delay):
                await self._draining.wait()
            if time.monotonic() < earliest:
                raise _LeftForRestartError

    async def _set_aside(self, queue: DurableQueue, data_type: DataType, wire: bytes, why: str) -> None:
        items = count_wire(data_type, wire)
        for delay in self.settings.retry_on_failure.delays():
            try:
                await queue.set_aside(data_type, wire, items)
                break
            except RetryableError:
                await self._pause(delay)
        self._meters[data_type].set_aside(items)
        held = (await queue.usage(data_type, aside=True)).items
        self.log.warning("set aside %d %s, making %d: %s", items, _noun(data_type), held, why)


def _noun(data_type: DataType) -> str:
    return ITEMS[data_type].replace("_", " ")


def _bisect(batches: list[bytes]) -> list[list[bytes]]:
    middle = len(batches) // 2
    return [batches[:middle], batches[middle:]] if middle else []
