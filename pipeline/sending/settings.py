"""The Collector's keys for an exporter's queue and retries."""

import random
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from capybara_collector.pipeline.batching import Batching
from capybara_collector.pipeline.extension import Names, Storage
from capybara_collector.pipeline.optional_settings import Block
from capybara_collector.pipeline.sending.dead_letter import QueueUsage
from capybara_collector.pipeline.settings import Duration, Settings

MIB = 2**20

PositiveDuration = Annotated[Duration, Field(gt=0)]


class QueueBatch(Settings):
    flush_timeout: Duration = 0.2
    """The longest that data waits for `min_size`."""
    min_size: NonNegativeInt = 8192
    """A request goes once this much waits, in the unit of `sizer`."""
    max_size: NonNegativeInt = 0
    """No request holds more. 0 is no limit."""
    sizer: Literal["items", "bytes"] | None = None
    """By default the queue's, or `items` if that counts requests."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if 0 < self.max_size < self.min_size:
            raise ValueError("max_size must be at least min_size")
        return self


class SendingQueue(Settings):
    enabled: bool = True
    """When off, a batch is acknowledged only once the upstream has it, and its sender does the retrying."""
    num_consumers: int = Field(default=4, gt=0, le=1000)
    """Requests under way at once, for each data type."""
    max_disk_mib: PositiveInt = 1024
    """Disk for the queue, for each data type. Batches are compressed there."""
    max_set_aside_mib: PositiveInt = 256
    """For each data type: disk for what the upstream refused for good. Once it is used, new batches are refused."""
    queue_size: PositiveInt | None = None
    """A further limit, in the unit of `sizer`."""
    sizer: Literal["requests", "items", "bytes"] = "requests"
    """What `queue_size` counts. `bytes` are those before compression."""
    block_on_overflow: bool = False
    """When the queue is full, wait for room instead of asking the sender to retry."""
    wait_for_result: Literal[False] = False
    """Cannot be on: set `enabled: false` instead."""
    storage: Annotated[str | None, Names(Storage)] = None
    """A `file_storage` extension to hold the queue, in place of `state_dir`."""
    batch: Block[QueueBatch] = None
    """When named, it sizes requests as the `batch` processor does."""

    @property
    def batching(self) -> list[Batching]:
        if not (batch := self.batch):
            return []
        sizer = batch.sizer or ("bytes" if self.sizer == "bytes" else "items")
        return [Batching(batch.flush_timeout, batch.min_size, batch.max_size, sizer)]

    def fits(self, usage: QueueUsage, more: QueueUsage) -> bool:
        if self.queue_size and getattr(usage, self.sizer) + getattr(more, self.sizer) > self.queue_size:
            return False
        return usage.disk < self.max_disk_mib * MIB


class RetryOnFailure(Settings):
    enabled: bool = True
    """When off, a batch is set aside after one failure."""
    initial_interval: PositiveDuration = 1.0
    """The first pause."""
    multiplier: float = Field(default=1.5, ge=1)
    """How each pause grows."""
    randomization_factor: float = Field(default=0.5, ge=0, le=1)
    """Each pause varies by up to this share."""
    max_interval: PositiveDuration = 30.0
    """Where it stops growing."""
    max_elapsed_time: Duration = 0.0
    """A batch that has failed for this long is set aside. 0 is never."""

    def delays(self) -> Iterator[float]:
        interval = self.initial_interval
        while True:
            yield interval * (1 + random.uniform(-1, 1) * self.randomization_factor)
            interval = min(interval * self.multiplier, self.max_interval)

    def allows(self, elapsed: float) -> bool:
        return self.enabled and not 0 < self.max_elapsed_time < elapsed


class QueuedSettings(Settings):
    sending_queue: SendingQueue = SendingQueue()
    """The queue on disk, where batches wait to be sent."""
    retry_on_failure: RetryOnFailure = RetryOnFailure()
    """How a batch that failed is tried again."""
