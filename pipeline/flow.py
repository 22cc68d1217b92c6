"""Moves batches through a chain of processors and out to the exporters, and counts them for the metrics."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from typing import Any

from capybara_collector.pipeline.batch import Batch, Consumer, DataType
from capybara_collector.pipeline.batching import count
from capybara_collector.pipeline.component import Exporter, Processor, Receiver
from capybara_collector.pipeline.errors import CapybaraError, InternalError, PermanentError
from capybara_collector.pipeline.telemetry.metrics import Counter
from capybara_collector.pipeline.telemetry.traffic import items_counter, processor_counters

log = logging.getLogger("capybara")


async def await_all(awaitables: Sequence[Awaitable[None]]) -> None:
    """Wait for all of them, even after one fails. Then raise one of the errors, preferring a retryable one."""
    if len(awaitables) == 1:
        await awaitables[0]
        return
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    if errors := [result for result in results if result is not None]:
        raise min(errors, key=lambda error: isinstance(error, PermanentError))


def chain(data_type: DataType, processors: Sequence[Processor[Any]], exporters: Sequence[Exporter[Any]]) -> Consumer:
    """Build the consumer that passes a batch through `processors` in order, and then to every exporter."""
    # Each processor inspects a batch just before the first one that redacts, or else on its own turn.
    first_redactor = next((i for i, p in enumerate(processors) if p.redacts), len(processors))
    stages = [
        (
            processor,
            processors[i:] if i == first_redactor else [processor] if i < first_redactor else [],
            *processor_counters(processor.context.meter, data_type),
        )
        for i, processor in enumerate(processors)
    ]
    counted_exporters = [_CountedExporter(exporter, data_type) for exporter in exporters]

    async def consume(batch: Batch) -> None:
        counted, size = batch.request, count(data_type, batch.request)
        for processor, inspectors, incoming, outgoing in stages:
            incoming.add(size)
            for inspector in inspectors:
                inspector.inspect(batch)
            if (passed := await processor.process(batch)) is None:
                return
            batch = passed
            if batch.request is not counted:
                counted, size = batch.request, count(data_type, batch.request)
            outgoing.add(size)
        if not (batch.position and batch.position.is_context):
            await await_all([each.export(batch, size) for each in counted_exporters])

    return consume


def from_receiver(receiver: Receiver[Any], data_type: DataType, pipelines: Sequence[Consumer]) -> Consumer:
    """Build a receiver's consumer, which gives each of its pipelines a copy of the batch and counts the outcome."""
    accepted, refused, failed = (
        items_counter(receiver.context.meter, f"otelcol_receiver_{outcome}", data_type)
        for outcome in ("accepted", "refused", "failed")
    )

    async def fan_out(batch: Batch) -> None:
        await await_all([pipeline(batch.fork()) for pipeline in pipelines])

    async def consume(batch: Batch) -> None:
        size = count(data_type, batch.request)
        try:
            await _guarded(fan_out, batch)
        except CapybaraError as error:
            (failed if isinstance(error, InternalError) else refused).add(size)
            raise
        accepted.add(size)

    return consume


def from_processor(processor: Processor[Any], data_type: DataType, rest: Consumer) -> Consumer:
    """Build the consumer through which a processor emits batches of its own into the `rest` of its pipeline."""
    _, outgoing = processor_counters(processor.context.meter, data_type)

    async def consume(batch: Batch) -> None:
        outgoing.add(count(data_type, batch.request))
        await _guarded(rest, batch)

    return consume


class _CountedExporter:
    """An exporter, with counters of the items that it accepted and refused."""

    def __init__(self, exporter: Exporter[Any], data_type: DataType) -> None:
        self._exporter = exporter
        meter, queues = exporter.context.meter, exporter.queues
        self._taken = Counter(()) if queues else items_counter(meter, "otelcol_exporter_sent", data_type)
        failure = "enqueue_failed" if queues else "send_failed"
        self._failed = items_counter(meter, f"otelcol_exporter_{failure}", data_type)

    async def export(self, batch: Batch, size: int) -> None:
        try:
            await self._exporter.export(batch)
        except Exception:
            self._failed.add(size)
            raise
        self._taken.add(size)


async def _guarded(consume: Consumer, batch: Batch) -> None:
    """Turn a bug in a component into a refusal, so that nothing is acknowledged and the process carries on."""
    try:
        await consume(batch)
    except CapybaraError:
        raise
    except Exception as error:
        log.error("%s", problem := InternalError.of(error))
        raise problem from error
