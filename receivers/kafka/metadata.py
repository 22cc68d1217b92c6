"""Asks the brokers for partition counts and offsets, on separate connections so that no fetch delays it."""

import asyncio
import time
from collections.abc import Collection, Iterable
from typing import Any

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from capybara_collector.receivers.kafka.assignment import PartitionKey

REQUEST_TIMEOUT = 3.0  # seconds; a longer silence is an outage


class MetadataClient:
    """Queries topic metadata, and notes whether the brokers are reachable. Queries raise KafkaException."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._admin = AdminClient(config)
        self._since = self._answered = -REQUEST_TIMEOUT

    @property
    def reachable_for(self) -> float:
        """For how many seconds it has had answers without a break."""
        now = time.monotonic()
        return now - self._since if now - self._answered < REQUEST_TIMEOUT else 0

    async def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        """The number of partitions of each topic that exists, in the order given."""
        counts = {}
        for topic in topics:
            known = await asyncio.to_thread(self._admin.list_topics, topic, REQUEST_TIMEOUT)
            if partitions := known.topics[topic].partitions:
                counts[topic] = len(partitions)
        return counts

    async def start_offsets(self, keys: Collection[PartitionKey]) -> dict[PartitionKey, int]:
        return await self._offsets(keys, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    async def end_offsets(self, keys: Collection[PartitionKey]) -> dict[PartitionKey, int]:
        ends = await self._offsets(keys, OffsetSpec.latest())  # type: ignore[no-untyped-call]
        now = time.monotonic()
        self._since, self._answered = self._since if self.reachable_for else now, now
        return ends

    async def _offsets(self, keys: Collection[PartitionKey], which: OffsetSpec) -> dict[PartitionKey, int]:
        self._admin.poll(0)  # frees the errors that nobody listens to
        answers = self._admin.list_offsets(
            {TopicPartition(*key): which for key in keys},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=REQUEST_TIMEOUT,
        )
        await asyncio.gather(*map(asyncio.wrap_future, answers.values()), return_exceptions=True)
        try:
            return {
                PartitionKey(asked.topic, asked.partition): answer.result().offset for asked, answer in answers.items()
            }
        except KafkaException:
            await self.partition_counts({key.topic for key in keys})  # or it would keep asking a former leader
            raise
