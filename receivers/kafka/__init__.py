"""The `kafka` receiver."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.codec import DecodeProblems
from capybara_collector.pipeline.component import Receiver
from capybara_collector.pipeline.errors import PermanentError, RetryableError
from capybara_collector.pipeline.isolation import consume_isolating
from capybara_collector.pipeline.telemetry.traffic import items_counter
from capybara_collector.receivers.kafka.assignment import Assignment, Message
from capybara_collector.receivers.kafka.decoding import requests
from capybara_collector.receivers.kafka.settings import KafkaReceiverSettings

SOURCE = "kafka"

_BATCH_BYTES, _BATCH_MESSAGES = 3 * 2**20, 4000
_POLL_WAIT = 0.05  # seconds to wait when there is little to read, so that batches grow


class KafkaReceiver(Receiver[KafkaReceiverSettings]):
    """Reads OTLP from Kafka as one worker of a consumer group, and commits only what has been exported."""

    settings_type = KafkaReceiverSettings

    async def start(self) -> None:
        from capybara_collector.receivers.kafka.consumer import GroupConsumer  # needs the extra

        kinds = [kind for kind in DataType if kind in self.consumers]
        self._kinds = {topic: kind for kind in kinds for topic in self.settings.origin(kind).topics}
        paired = [topic for topic, kind in self._kinds.items() if kind is not DataType.METRICS]
        self._group = GroupConsumer(self.settings, paired, self.log)
        self.exit_stack.push_async_callback(self._group.leave)
        self._group.join(self._kinds)
        self._draining, self._finished = False, asyncio.Event()
        self._add_metrics()
        self.context.spawn(self._read())
        self.context.spawn(self._group.watch_end_offsets())

    async def drain(self) -> None:
        self._draining = True
        if assignment := self._group.assignment:
            assignment.tracker.ended = True
        await self._finished.wait()

    def _add_metrics(self) -> None:
        meter = self.context.meter
        self._rejected = {kind: items_counter(meter, "otelcol_receiver_refused", kind) for kind in self.consumers}
        self._skipped = meter.counter(
            "capybara_kafka_skipped_messages", "Messages skipped after a permanent error.", "topic"
        )
        self._overlong = meter.counter("capybara_kafka_overlong_runs", "Times that a run went on past max_hold.")
        gauges: dict[str, tuple[str, Callable[[Assignment], float]]] = {
            "partitions": ("Partitions that this worker has.", lambda assignment: len(assignment.partitions)),
            "lag_messages": ("Messages that are yet to be read.", lambda assignment: assignment.lag),
            "lag_seconds": ("How far behind this worker is.", lambda assignment: assignment.lag_seconds),
            "uncommitted_messages": ("Messages that a crash would replay.", lambda assignment: assignment.uncommitted),
        }
        for name, (meaning, read) in gauges.items():
            meter.gauge(f"capybara_kafka_{name}", meaning, partial(self._measure, read))

    def _measure(self, read: Callable[[Assignment], float]) -> float:
        return read(self._group.assignment) if self._group.assignment else 0

    async def _read(self) -> None:
        group, commit_at = self._group, 0.0
        try:
            while not self._draining:
                await group.start_assignment()
                messages = group.take(_BATCH_BYTES, _BATCH_MESSAGES)
                if messages and group.assignment:
                    await self._pass_on(group.assignment, messages)
                if time.monotonic() >= commit_at:
                    commit_at = time.monotonic() + self.settings.autocommit.interval
                    self._commit()
                is_full = len(messages) == _BATCH_MESSAGES or sum(len(each.value) for each in messages) >= _BATCH_BYTES
                await asyncio.sleep(0 if is_full else _POLL_WAIT)
        finally:
            self._finished.set()

    def _commit(self) -> None:
        if overlong := self._group.commit():
            self._overlong.add(overlong)
            self.log.warning("%d runs went on past max_hold: another worker would get only their later part", overlong)

    async def _pass_on(self, assignment: Assignment, messages: Sequence[Message]) -> None:
        by_kind = defaultdict(list)
        for message in messages:
            by_kind[not assignment.is_context(message), self._kinds[message.key.topic]].append(message)
        for (_, data_type), alike in sorted(by_kind.items()):  # context first, which keeps each partition in order
            await self._deliver(assignment, data_type, alike)

    async def _deliver(self, assignment: Assignment, data_type: DataType, messages: Sequence[Message]) -> None:
        """Retry messages until they are acknowledged or skipped, or a rebalance gives them to another worker."""
        for attempt, backoff in enumerate(self.settings.error_backoff.delays()):
            if assignment.tracker.ended:
                return
            try:
                await self._consume(assignment, data_type, messages)
            except RetryableError as error:
                if not attempt:
                    self.log.warning("reading waits until the pipeline takes %s again: %s", data_type, error)
                await self._back_off(assignment, error.retry_after or backoff)
                continue
            except PermanentError as error:
                if middle := len(messages) // 2:  # One message's fault must not cost those gathered with it.
                    await self._deliver(assignment, data_type, messages[:middle])
                    await self._deliver(assignment, data_type, messages[middle:])
                    return
                key, offset, *_ = messages[0]
                self._skipped.add(1, key.topic)
                self.log.warning("skipped offset %d of %s %d: %s", offset, *key, error)
            assignment.acknowledged(messages)
            return

    async def _consume(self, assignment: Assignment, data_type: DataType, messages: Sequence[Message]) -> None:
        problems, encoding = DecodeProblems(), self.settings.origin(data_type).encoding
        for request, wire in requests(data_type, encoding, [message.value for message in messages], problems):
            if (batch := Batch(data_type, request, SOURCE, wire, assignment.position(messages))).size:
                await consume_isolating(self.consumers[data_type], batch, problems)
        if problems.rejected:
            self._rejected[data_type].add(problems.rejected)
            self.log.warning("of some %s: %s", data_type, problems.message)

    async def _back_off(self, assignment: Assignment, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not assignment.tracker.ended:
            self._group.poll_paused()
            await asyncio.sleep(_POLL_WAIT)
