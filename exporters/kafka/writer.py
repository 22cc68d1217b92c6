"""Wraps librdkafka's producer for the event loop. Its own threads compress and send."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, Producer

from capybara_collector.exporters.kafka.messages import Message
from capybara_collector.exporters.kafka.settings import KafkaExporterSettings
from capybara_collector.pipeline.errors import CapybaraError, PermanentError, RetryableError
from capybara_collector.pipeline.sending.exporter import MisdirectedError, OversizedError
from capybara_collector.receivers.kafka.client import ErrorLog

_FIRST_WAIT, _LONGEST_WAIT = 0.002, 0.05
_TOO_LARGE = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE}
_MISSING = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC}
_UNREACHABLE = {KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT}
_FORBIDDEN = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._AUTHENTICATION}


class Writer:
    """Produces messages, and turns Kafka's errors into retryable or permanent ones."""

    def __init__(self, settings: KafkaExporterSettings, log: logging.Logger) -> None:
        self._settings = settings
        self._errors = ErrorLog(log)
        self._counts: dict[str, int] = {}
        self._counted = 0.0
        self._counting = asyncio.Lock()
        try:
            self._producer = Producer(settings.client() | {"error_cb": self._errors})
        except KafkaException as error:
            raise CapybaraError(f"cannot use Kafka: {error.args[0].str()}") from None

    async def poll_errors(self) -> None:
        """Poll for ever: librdkafka reports errors, and frees them, only when it is polled."""
        while True:
            self._producer.poll(0)
            await asyncio.sleep(1)

    async def write(self, topic: str, messages: Sequence[Message], headers: Mapping[str, str]) -> None:
        """Produce messages, and return once the brokers have acknowledged them all."""
        results: list[KafkaError | None] = []
        for at, value in messages:
            try:
                self._producer.produce(
                    topic, value, partition=at, headers=dict(headers), on_delivery=lambda e, _: results.append(e)
                )
            except KafkaException as error:
                results.append(error.args[0])
            except BufferError:
                results.append(KafkaError(KafkaError._QUEUE_FULL))
        wait = _FIRST_WAIT
        while len(results) < len(messages):
            await asyncio.sleep(wait)
            self._producer.poll(0)
            wait = min(wait * 1.5, _LONGEST_WAIT)
        if refusals := [_refusal(topic, result) for result in results if result]:
            raise min(refusals, key=lambda refusal: isinstance(refusal, PermanentError))
        if messages:
            self._errors.reset()

    async def partition_counts(self, topic: str, others: Iterable[str]) -> dict[str, int]:
        """The number of partitions of `topic`, and of those of the `others` that exist. It is cached."""
        async with self._counting:
            if topic not in self._counts or time.monotonic() > self._counted + self._settings.metadata.refresh_interval:
                results = {name: await asyncio.to_thread(self._count, name) for name in {topic, *others}}
                self._counts = {name: count for name, count in results.items() if isinstance(count, int)}
                self._counted = time.monotonic()
                if isinstance(error := results[topic], KafkaError):
                    raise _refusal(topic, error)
            return self._counts

    def close(self) -> None:
        self._producer.purge(blocking=False)  # The queue on disk still has it.
        self._producer.poll(0)

    def _count(self, topic: str) -> int | KafkaError:
        for pause in (0.2, 0.5, 0):  # Asking may have begun to create it.
            try:
                found = self._producer.list_topics(topic, self._settings.timeout).topics[topic]
            except KafkaException as error:
                raise _refusal(topic, error.args[0]) from None
            if found.partitions:
                return len(found.partitions)
            time.sleep(pause)
        return found.error or KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)


def _refusal(topic: str, error: KafkaError) -> CapybaraError:
    outcome = f"writing to the topic {topic} ended with {error.name().lstrip('_')}"
    if error.code() in _TOO_LARGE:
        return OversizedError(f"{outcome}: raise its max.message.bytes")
    if error.code() in _MISSING:
        return MisdirectedError(f"{outcome}: create it")
    if error.code() in _FORBIDDEN:
        return MisdirectedError(f"{outcome}: check the credentials and what they allow")
    return RetryableError(f"{outcome}: no broker answered" if error.code() in _UNREACHABLE else outcome)
