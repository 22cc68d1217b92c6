"""Splits an OTLP request into Kafka messages: by partition, and then only as far as the size limit needs."""

from collections.abc import Iterator
from typing import NamedTuple

from capybara_collector.pipeline.batch import REQUEST_TYPES, Batch, DataType
from capybara_collector.pipeline.batching import halves
from capybara_collector.pipeline.codec import encode_json
from capybara_collector.pipeline.partition import items, partition
from capybara_collector.receivers.kafka.client import Encoding

ANY_PARTITION = -1


class Message(NamedTuple):
    """One Kafka message to produce."""

    partition: int
    value: bytes


def partition_of(trace: bytes, partitions: int) -> int:
    """A trace's partition, as the Collector chooses it: FNV-1a of the id in hex, read as a signed number."""
    if not any(trace):
        return ANY_PARTITION
    digest = 0x811C9DC5
    for byte in trace.hex().encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return min(digest, 2**32 - digest) % partitions


def messages(data_type: DataType, wire: bytes, partitions: int | None, encoding: Encoding, limit: int) -> list[Message]:
    """Encode a request, by trace if `partitions` is given. Only a message of one item may be over `limit`."""
    parts = _by_trace(data_type, wire, partitions) if partitions else {ANY_PARTITION: wire}
    return [Message(at, value) for at, part in parts.items() for value in _fitted(data_type, part, encoding, limit)]


def _by_trace(data_type: DataType, wire: bytes, partitions: int) -> dict[int, bytes]:
    batch = Batch(data_type, REQUEST_TYPES[data_type].FromString(wire), "queue", wire)
    traces = [item.trace_id for item in items(batch)]
    by_trace = {trace: partition_of(trace, partitions) for trace in set(traces)}
    if len(chosen := set(by_trace.values())) == 1:
        return {chosen.pop(): wire}
    return {at: part.wire for at, part in partition(batch, [by_trace[trace] for trace in traces]).items()}


def _fitted(data_type: DataType, wire: bytes, encoding: Encoding, limit: int) -> Iterator[bytes]:
    value = encode_json(REQUEST_TYPES[data_type].FromString(wire)) if encoding == "otlp_json" else wire
    if len(value) > limit and (parts := halves(data_type, wire)):
        for part in parts:
            yield from _fitted(data_type, part, encoding, limit)
    else:
        yield value
