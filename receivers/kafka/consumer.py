"""Wraps librdkafka's consumer, which is polled on the event loop without ever blocking."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.receivers.kafka.assignment import (
    Assignment,
    Commit,
    Message,
    PartitionKey,
    with_paired_partitions,
)
from capybara_collector.receivers.kafka.client import ErrorLog
from capybara_collector.receivers.kafka.metadata import REQUEST_TIMEOUT, MetadataClient
from capybara_collector.receivers.kafka.settings import KafkaReceiverSettings

_WATCH_SECONDS = 0.25
_REBALANCING = {
    *(KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION),
    *(KafkaError.UNKNOWN_MEMBER_ID, KafkaError._ASSIGNMENT_LOST),
}


class GroupConsumer:
    """One member of the Kafka consumer group: it handles rebalances, fetches messages and commits offsets."""

    def __init__(self, settings: KafkaReceiverSettings, paired: Sequence[str], log: logging.Logger) -> None:
        """A run's parts lie in the partitions with one number in each of the `paired` topics."""
        self.assignment: Assignment | None = None
        self._settings, self._paired, self._log = settings, paired, log
        self._errors = ErrorLog(log)
        self._assigned: list[PartitionKey] | None = None  # by the group, and not yet started
        self._fetching: set[PartitionKey] = set()
        self._ends: dict[PartitionKey, int] = {}  # that came after the messages last taken
        self._committed: Mapping[PartitionKey, Commit] | None = None
        try:
            self._consumer = Consumer(settings.consumer() | {"error_cb": self._errors, "on_commit": self._on_commit})
            self._metadata = MetadataClient(settings.client() | {"allow.auto.create.topics": False})
        except KafkaException as error:
            raise CapybaraError(f"cannot use Kafka: {error.args[0].str()}") from None

    def join(self, topics: Iterable[str]) -> None:
        self._consumer.subscribe(list(topics), self._on_assign, self._on_revoke, self._on_lost)

    def take(self, room: int, most: int) -> list[Message]:
        """Return fetched messages, once the earlier ones are acknowledged. A rebalance may end `assignment`."""
        if assignment := self.assignment:
            assignment.tracker.reachable_for = self._metadata.reachable_for
            for key, end in self._ends.items():
                assignment.reached(key, end)
            ahead = assignment.ahead
            self._fetch({key: each.offset for key, each in assignment.partitions.items() if key not in ahead})
        self._ends = {}
        messages: list[Message] = []
        while room > 0 and len(messages) < most and (message := self._poll()):
            messages.append(message)
            room -= len(message.value)
        return messages if self.assignment is assignment else []

    def poll_paused(self) -> None:
        """Poll without fetching, to stay in the group while the pipeline refuses batches."""
        self._fetch({})
        self._poll()

    async def start_assignment(self) -> None:
        """Start reading newly assigned partitions, if any. After a failure, the next call tries again."""
        if (assigned := self._assigned) is None:
            return
        try:
            keys = with_paired_partitions(assigned, await self._metadata.partition_counts(self._paired))
            starts = await self._starts(keys) if keys else {}
        except KafkaException as error:
            self._errors(error.args[0])
            await asyncio.sleep(_WATCH_SECONDS)
            return
        self._assigned, self._committed, self._ends = None, None, {}
        self.assignment = Assignment(starts, self._settings.max_hold) if starts else None
        self._log.info("reading %s", _listed(keys) or "nothing: the other workers have all the partitions")

    async def watch_end_offsets(self) -> None:
        """Keep asking for the partitions' end offsets, to tell a quiet partition from an unreachable one."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if assignment := self.assignment:
                asked, was_unreachable = time.time(), not self._metadata.reachable_for
                with suppress(KafkaException):
                    assignment.ended_at(await self._metadata.end_offsets(assignment.partitions), asked)
                assignment.tracker.reachable_for = self._metadata.reachable_for
                if was_unreachable and assignment.tracker.reachable_for and self._errors.reset():
                    self._log.info("Kafka is reachable again")

    def commit(self) -> int:
        """Commit the safe offsets without waiting for the answer. Returns how many runs have just passed `max_hold`."""
        if not (assignment := self.assignment):
            return 0
        overlong = assignment.checkpoint()
        if assignment.commits != self._committed and self._metadata.reachable_for:
            offsets = [
                TopicPartition(*key, commit.offset, commit.metadata) for key, commit in assignment.commits.items()
            ]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._committed = assignment.commits
        return overlong

    async def leave(self) -> None:
        self.commit()
        self.assignment = None
        # With the brokers down, closing takes longer than a stop may, and nothing can interrupt it.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, REQUEST_TIMEOUT)

    def _poll(self) -> Message | None:
        while (polled := self._consumer.poll(0)) is not None:
            key, error = PartitionKey(polled.topic() or "", polled.partition() or 0), polled.error()
            if error is None:
                self._ends.pop(key, None)
                now, (_, stamp) = time.time(), polled.timestamp()
                return Message(key, polled.offset() or 0, min(stamp / 1000, now), polled.value() or b"")
            if error.code() == KafkaError._PARTITION_EOF:
                self._ends[key] = polled.offset() or 0
            elif error.fatal():
                raise CapybaraError(f"cannot go on reading from Kafka: {error.str()}")
            else:
                self._errors(error)
        return None

    def _fetch(self, offsets: Mapping[PartitionKey, int]) -> None:
        """Fetch only these partitions. `pause` and `resume` would continue from librdkafka's own offsets."""
        if offsets.keys() != self._fetching:
            self._consumer.assign([TopicPartition(*key, offset) for key, offset in offsets.items()])
            self._fetching = set(offsets)

    async def _starts(self, keys: Sequence[PartitionKey]) -> dict[PartitionKey, Commit]:
        committed = await asyncio.to_thread(
            self._consumer.committed, [TopicPartition(*key) for key in keys], REQUEST_TIMEOUT
        )
        firsts, ends = await self._metadata.start_offsets(keys), await self._metadata.end_offsets(keys)
        initial, starts = firsts if self._settings.initial_offset == "earliest" else ends, {}
        for each in committed:
            if each.error:
                raise KafkaException(each.error)
            key = PartitionKey(each.topic, each.partition)
            start = (
                Commit.from_metadata(each.offset, each.metadata)
                if each.offset >= 0
                else Commit.from_metadata(initial[key], None)
            )
            if not firsts[key] <= start.released <= ends[key]:
                self._log.warning("%s no longer has offset %d: reading all that it has", _listed([key]), start.released)
                start = Commit.from_metadata(firsts[key], None)
            starts[key] = start._replace(offset=max(start.offset, firsts[key]))
        return starts

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._assigned = [PartitionKey(each.topic, each.partition) for each in partitions]
        consumer.assign([])

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.commit()
        self._on_lost(consumer, partitions)

    def _on_lost(self, *_: Any) -> None:
        if self.assignment:
            self.assignment.tracker.ended = True
        self.assignment, self._assigned, self._fetching = None, None, set()

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error := error or next((each.error for each in partitions if each.error), None):
            self._committed = None
            if error.code() not in _REBALANCING:
                self._errors(error)


def _listed(keys: Iterable[PartitionKey]) -> str:
    numbers: dict[str, list[str]] = {}
    for key in sorted(keys):
        numbers.setdefault(key.topic, []).append(str(key.partition))
    return "; ".join(f"{topic} {','.join(own)}" for topic, own in numbers.items())
