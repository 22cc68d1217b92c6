"""The `kafka` receiver."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.codec import DecodeProblems
from capybara_collector.pipeline.component import Receiver
from capybara_collector.pipeline.errors import PermanentError, RetryableError
from capybara_collector.pipeline.isolation import consume_isolating
from capybara_collector.pipeline.telemetry.traffic import items_counter
from capybara_collector.receivers.kafka.assignment import Assignment, Message
from capybara_collector.receivers.kafka.decoding import requests
from capybara_collector.receivers.kafka.settings import KafkaReceiverSettings

if TYPE_CHECKING:
    from capybara_collector.receivers.kafka.consumer import GroupConsumer

SOURCE = "kafka"

_BATCH_BYTES, _BATCH_MESSAGES = 3 * 2**20, 4000
_REST = 0.05  # when there is little to read, so that more gathers


class KafkaReceiver(Receiver[KafkaReceiverSettings]):
    """Reads OTLP from Kafka as one worker of a consumer group, and commits only what is done with."""

    settings_type = KafkaReceiverSettings
    _member: GroupConsumer | None = None

    async def start(self) -> None:
        from capybara_collector.receivers.kafka.consumer import GroupConsumer  # needs the extra

        kinds = [kind for kind in DataType if kind in self.consumers]
        self._kinds = {topic: kind for kind in kinds for topic in self.settings.origin(kind).topics}
        paired = [topic for topic, kind in self._kinds.items() if kind is not DataType.METRICS]
        self._member = GroupConsumer(self.settings, paired, self.log)
        self._member.join(self._kinds)
        self._draining, self._finished = False, asyncio.Event()
        self._add_metrics(self._member)
        self.context.spawn(self._read(self._member))
        self.context.spawn(self._member.probe())

    async def drain(self) -> None:
        assert self._member
        self._draining = True
        if assignment := self._member.assignment:
            assignment.tracker.ended = True
        await self._finished.wait()

    async def stop(self) -> None:
        if self._member:
            await self._member.leave()

    def _add_metrics(self, member: GroupConsumer) -> None:
        meter = self.context.meter
        self._rejected = {kind: items_counter(meter, "otelcol_receiver_refused", kind) for kind in self.consumers}
        self._skipped = meter.counter("capybara_kafka_skipped_messages", "Messages that could never be taken.", "topic")
        self._overlong = meter.counter("capybara_kafka_overlong_runs", "Times that a run went on past max_hold.")
        gauges: dict[str, tuple[str, Callable[[Assignment], float]]] = {
            "partitions": ("Partitions that this worker has.", lambda assignment: len(assignment.partitions)),
            "lag_messages": ("Messages that are yet to be read.", lambda assignment: assignment.lag),
            "lag_seconds": ("How far behind this worker is.", lambda assignment: assignment.lag_seconds),
            "uncommitted_messages": ("Messages that a crash would replay.", lambda assignment: assignment.uncommitted),
        }
        for name, (meaning, read) in gauges.items():
            meter.gauge(f"capybara_kafka_{name}", meaning, partial(_of_share, member, read))

    async def _read(self, member: GroupConsumer) -> None:
        commit_at = 0.0
        try:
            while not self._draining:
                await member.take_up()
                messages = member.take(_BATCH_BYTES, _BATCH_MESSAGES)
                if messages and member.assignment:
                    await self._pass_on(member.assignment, messages)
                if time.monotonic() >= commit_at:
                    commit_at = time.monotonic() + self.settings.autocommit.interval
                    self._commit(member)
                is_full = len(messages) == _BATCH_MESSAGES or sum(len(each.value) for each in messages) >= _BATCH_BYTES
                await asyncio.sleep(0 if is_full else _REST)
        finally:
            self._finished.set()

    def _commit(self, member: GroupConsumer) -> None:
        if overlong := member.commit():
            self._overlong.add(overlong)
            self.log.warning("%d runs went on past max_hold: another worker would get only their later part", overlong)

    async def _pass_on(self, assignment: Assignment, messages: Sequence[Message]) -> None:
        groups = defaultdict(list)
        for message in messages:
            groups[not assignment.is_context(message), self._kinds[message.key.topic]].append(message)
        for (_, data_type), group in sorted(groups.items()):  # context first, which keeps each partition in order
            await self._deliver(assignment, data_type, group)

    async def _deliver(self, assignment: Assignment, data_type: DataType, messages: Sequence[Message]) -> None:
        """Return once they are acknowledged or skipped, or are another worker's."""
        for attempt, backoff in enumerate(self.settings.error_backoff.delays()):
            if assignment.tracker.ended:
                return
            try:
                await self._consume(assignment, data_type, messages)
            except RetryableError as error:
                if not attempt:
                    self.log.warning("reading waits until the pipeline takes %s again: %s", data_type, error)
                await self._stand_by(assignment, error.retry_after or backoff)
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
        damage, encoding = DecodeProblems(), self.settings.origin(data_type).encoding
        for request, wire in requests(data_type, encoding, [message.value for message in messages], damage):
            if (batch := Batch(data_type, request, SOURCE, wire, assignment.position(messages))).size:
                await consume_isolating(self.consumers[data_type], batch, damage)
        if damage.rejected:
            self._rejected[data_type].add(damage.rejected)
            self.log.warning("of some %s: %s", data_type, damage.message)

    async def _stand_by(self, assignment: Assignment, seconds: float) -> None:
        assert self._member
        until = time.monotonic() + seconds
        while time.monotonic() < until and not assignment.tracker.ended:
            self._member.stand_by()
            await asyncio.sleep(_REST)


def _of_share(member: GroupConsumer, read: Callable[[Assignment], float]) -> float:
    return read(member.assignment) if member.assignment else 0
