"""Keeps runs that were erased on request from coming back."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from capybara_collector.pipeline.batch import Batch, Consumer, DataType
from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.partition import items, select
from capybara_collector.pipeline.storage.private_files import write_whole

_TRACE_BYTES = 16
_PATIENCE = 30.0


class Blocklist:
    """Trace ids, which are all that is remembered of an erasure."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._traces: set[bytes] = set()
        self._saved = 0
        self._under_way: set[Batch] = set()

    @property
    def traces(self) -> frozenset[str]:
        return frozenset(map(bytes.hex, self._traces))

    def load(self) -> None:
        data = self._path.read_bytes() if self._path.exists() else b""
        self._traces = {data[at - _TRACE_BYTES : at] for at in range(_TRACE_BYTES, len(data) + 1, _TRACE_BYTES)}
        self._saved = len(self._traces)

    def add(self, traces: Iterable[str]) -> None:
        self._traces.update(map(bytes.fromhex, traces))

    def save(self) -> None:
        if len(self._traces) > self._saved:
            write_whole(self._path, b"".join(self._traces), durable=True)
            self._saved = len(self._traces)

    def guard(self, consume: Consumer) -> Consumer:
        """The consumer, which is not given the spans and log records of erased runs. Their senders hear success."""

        async def guarded(batch: Batch) -> None:
            if not (left := without(batch, self._traces)):
                return
            self._under_way.add(left)
            try:
                await consume(left)
            finally:
                self._under_way.discard(left)

        return guarded

    async def wait_for_admitted(self) -> None:
        """Until the batches that have already passed a guard are written, so that erasing finds them."""
        admitted = set(self._under_way)
        try:
            async with asyncio.timeout(_PATIENCE):
                while admitted & self._under_way:
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise RetryableError("a batch that came earlier is still waiting to be written") from None


def without(batch: Batch, traces: set[bytes]) -> Batch | None:
    """What is left of a batch without these runs: the batch itself if it has none of them."""
    if not traces or batch.data_type is DataType.METRICS:
        return batch
    return select(batch, [item.trace_id not in traces for item in items(batch)])
