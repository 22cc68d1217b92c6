"""The metrics of an exporter's sending queue."""

from contextlib import suppress

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.batching import count_wire
from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.sending.dead_letter import QueueUsage
from capybara_collector.pipeline.sending.queue import DurableQueue
from capybara_collector.pipeline.sending.settings import MIB, SendingQueue
from capybara_collector.pipeline.telemetry.metrics import Meter
from capybara_collector.pipeline.telemetry.traffic import items_counter


class QueueMetrics:
    """Reports, for one data type, what was sent or dead-lettered and how full the queue is."""

    def __init__(self, meter: Meter, queue: DurableQueue, data_type: DataType, limits: SendingQueue) -> None:
        self._queue, self._data_type, self._served = queue, data_type, meter.served
        self._sent = items_counter(meter, "otelcol_exporter_sent", data_type)
        self._failed = items_counter(meter, "otelcol_exporter_send_failed", data_type)
        self._dead_lettered = items_counter(meter, "capybara_exporter_set_aside", data_type)
        self._waiting = self._dead_letters = QueueUsage()
        meter.refreshers.append(self._refresh)
        meter = meter.of(data_type=data_type.value)
        self.failed_tries = meter.counter(
            "capybara_exporter_failed_tries", "Requests that failed with a retryable error."
        )
        # Size over capacity is how full the queue is, so both are in the unit of the limit that was set.
        unit, capacity = (limits.sizer, limits.queue_size) if limits.queue_size else ("disk", limits.max_disk_mib * MIB)
        for name, description, read in (
            (
                "otelcol_exporter_queue_size",
                "What is queued, in the capacity's unit.",
                lambda: getattr(self._waiting, unit),
            ),
            ("otelcol_exporter_queue_capacity", "queue_size if it is set, else bytes of disk.", lambda: capacity),
            ("capybara_exporter_queued_items", "Items that wait to be sent.", lambda: self._waiting.items),
            ("capybara_exporter_set_aside_items", "Items in the dead-letter queue.", lambda: self._dead_letters.items),
        ):
            meter.gauge(name, description, read)

    def sent(self, wire: bytes) -> None:
        if self._served:
            self._sent.add(count_wire(self._data_type, wire))

    def dead_lettered(self, items: int) -> None:
        self._failed.add(items)
        self._dead_lettered.add(items)

    async def _refresh(self) -> None:
        with suppress(RetryableError):
            self._waiting = await self._queue.usage(self._data_type)
        self._dead_letters = await self._queue.dead_letter_usage(self._data_type)
