"""How batches move: down a chain of processors, and out to several consumers at once."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any

from .batch import Batch, Consumer
from .component import Exporter, Processor
from .errors import PermanentError


async def all_answered(deliveries: Sequence[Awaitable[None]]) -> None:
    """Wait for every delivery. One refusal refuses the batch, as retryable if any refusal was."""
    if len(deliveries) == 1:
        await deliveries[0]
        return
    results = await asyncio.gather(*deliveries, return_exceptions=True)
    if errors := [result for result in results if result is not None]:
        raise min(errors, key=lambda error: isinstance(error, PermanentError))


def chain(processors: Sequence[Processor[Any]], exporters: Sequence[Exporter[Any]]) -> Consumer:
    # Each processor inspects a batch just before the first one that redacts, or else on its own turn.
    first_redactor = next((i for i, p in enumerate(processors) if p.redacts), len(processors))
    stages = [
        (processor, processors[i:] if i == first_redactor else [processor] if i < first_redactor else [])
        for i, processor in enumerate(processors)
    ]

    async def consume(batch: Batch) -> None:
        for processor, inspectors in stages:
            for inspector in inspectors:
                inspector.inspect(batch)
            if (passed := await processor.process(batch)) is None:
                return
            batch = passed
        await all_answered([exporter.export(batch) for exporter in exporters])

    return consume


def fan_out(pipelines: Sequence[Consumer]) -> Consumer:
    async def consume(batch: Batch) -> None:
        await all_answered([pipeline(batch.fork()) for pipeline in pipelines])

    return consume
