"""Membership of the consumer group: librdkafka's consumer, polled on the event loop without ever waiting."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.receivers.kafka.assignment import Assignment, Commit, Key, Message, with_followers
from capybara_collector.receivers.kafka.client import ErrorLog
from capybara_collector.receivers.kafka.metadata import PATIENCE, MetadataClient
from capybara_collector.receivers.kafka.settings import KafkaReceiverSettings

_PROBE_SECONDS = 0.25
_REBALANCING = {
    *(KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION),
    *(KafkaError.UNKNOWN_MEMBER_ID, KafkaError._ASSIGNMENT_LOST),
}


class GroupConsumer:
    def __init__(self, settings: KafkaReceiverSettings, paired: Sequence[str], log: logging.Logger) -> None:
        """A run's parts lie in the partitions with one number in each of the `paired` topics."""
        self.assignment: Assignment | None = None
        self._settings, self._paired, self._log = settings, paired, log
        self._trouble = ErrorLog(log)
        self._given: list[Key] | None = None  # by the group, and not yet taken up
        self._fetching: set[Key] = set()
        self._ends: dict[Key, int] = {}  # that came after the messages last taken
        self._committed: Mapping[Key, Commit] | None = None
        try:
            self._consumer = Consumer(settings.consumer() | {"error_cb": self._trouble, "on_commit": self._on_commit})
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

    def stand_by(self) -> None:
        """Stay in the group and take nothing."""
        self._fetch({})
        self._poll()

    async def take_up(self) -> None:
        """Begin to read what the group has given us, if anything. A failure is tried again by the next call."""
        if (given := self._given) is None:
            return
        try:
            keys = with_followers(given, await self._metadata.partition_counts(self._paired))
            starts = await self._starts(keys) if keys else {}
        except KafkaException as error:
            self._trouble(error.args[0])
            await asyncio.sleep(_PROBE_SECONDS)
            return
        self._given, self._committed, self._ends = None, None, {}
        self.assignment = Assignment(starts, self._settings.max_hold) if starts else None
        self._log.info("reading %s", _listed(keys) or "nothing: the other workers have all the partitions")

    async def probe(self) -> None:
        """Keep asking where the partitions end, to know that a quiet one is quiet and not out of reach."""
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if assignment := self.assignment:
                asked, was_cut_off = time.time(), not self._metadata.reachable_for
                with suppress(KafkaException):
                    assignment.ended_at(await self._metadata.ends(assignment.partitions), asked)
                assignment.tracker.reachable_for = self._metadata.reachable_for
                if was_cut_off and assignment.tracker.reachable_for and self._trouble.over():
                    self._log.info("in touch with Kafka again")

    def commit(self) -> int:
        """Without waiting for the answer. Returns how many runs have just passed `max_hold`."""
        if not (assignment := self.assignment):
            return 0
        overlong = assignment.checkpoint()
        if assignment.commits != self._committed and self._metadata.reachable_for:
            offsets = [TopicPartition(*key, commit.offset, commit.note) for key, commit in assignment.commits.items()]
            self._consumer.commit(offsets=offsets, asynchronous=True)
            self._committed = assignment.commits
        return overlong

    async def leave(self) -> None:
        self.commit()
        self.assignment = None
        # With the brokers down, closing takes longer than a stop may, and nothing can interrupt it.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, PATIENCE)

    def _poll(self) -> Message | None:
        while (polled := self._consumer.poll(0)) is not None:
            key, error = Key(polled.topic() or "", polled.partition() or 0), polled.error()
            if error is None:
                self._ends.pop(key, None)
                now, (_, stamp) = time.time(), polled.timestamp()
                return Message(key, polled.offset() or 0, min(stamp / 1000, now), polled.value() or b"")
            if error.code() == KafkaError._PARTITION_EOF:
                self._ends[key] = polled.offset() or 0
            elif error.fatal():
                raise CapybaraError(f"cannot go on reading from Kafka: {error.str()}")
            else:
                self._trouble(error)
        return None

    def _fetch(self, offsets: Mapping[Key, int]) -> None:
        """Not by `pause` and `resume`, which would go on from librdkafka's own idea of the offsets."""
        if offsets.keys() != self._fetching:
            self._consumer.assign([TopicPartition(*key, offset) for key, offset in offsets.items()])
            self._fetching = set(offsets)

    async def _starts(self, keys: Sequence[Key]) -> dict[Key, Commit]:
        committed = await asyncio.to_thread(self._consumer.committed, [TopicPartition(*key) for key in keys], PATIENCE)
        firsts, ends = await self._metadata.firsts(keys), await self._metadata.ends(keys)
        initial, starts = firsts if self._settings.initial_offset == "earliest" else ends, {}
        for each in committed:
            if each.error:
                raise KafkaException(each.error)
            key = Key(each.topic, each.partition)
            start = Commit.noted(each.offset, each.metadata) if each.offset >= 0 else Commit.noted(initial[key], None)
            if not firsts[key] <= start.released <= ends[key]:
                self._log.warning("%s no longer has offset %d: reading all that it has", _listed([key]), start.released)
                start = Commit.noted(firsts[key], None)
            starts[key] = start._replace(offset=max(start.offset, firsts[key]))
        return starts

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._given = [Key(each.topic, each.partition) for each in partitions]
        consumer.assign([])

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.commit()
        self._on_lost(consumer, partitions)

    def _on_lost(self, *_: Any) -> None:
        if self.assignment:
            self.assignment.tracker.ended = True
        self.assignment, self._given, self._fetching = None, None, set()

    def _on_commit(self, error: KafkaError | None, partitions: list[TopicPartition]) -> None:
        if error := error or next((each.error for each in partitions if each.error), None):
            self._committed = None
            if error.code() not in _REBALANCING:
                self._trouble(error)


def _listed(keys: Iterable[Key]) -> str:
    numbers: dict[str, list[str]] = {}
    for key in sorted(keys):
        numbers.setdefault(key.topic, []).append(str(key.partition))
    return "; ".join(f"{topic} {','.join(own)}" for topic, own in numbers.items())
