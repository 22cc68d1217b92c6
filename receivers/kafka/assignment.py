"""Tracks a worker's partitions between two rebalances: how far each has been read, and what may be committed."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capybara_collector.pipeline.offsets import SourcePosition
from capybara_collector.receivers.kafka.offsets import OffsetTracker

# A partition that is read this far ahead of another waits for it, or its runs would all be open at once.
_LEAD_SECONDS, _LEAD_BYTES = 10.0, 16 * 2**20
_METADATA = re.compile(r"capybara released=(\d{1,19})")


class PartitionKey(NamedTuple):
    """Names one partition of one topic."""

    topic: str
    partition: int


class Message(NamedTuple):
    """One fetched Kafka message. Its time is in Unix seconds."""

    key: PartitionKey
    offset: int
    time: float
    value: bytes


class Commit(NamedTuple):
    """A committed offset. The next owner reads from `offset`, and takes what lies before `released` as context."""

    offset: int
    released: int

    @property
    def metadata(self) -> str:
        return f"capybara released={self.released}"

    @classmethod
    def from_metadata(cls, offset: int, metadata: str | None) -> "Commit":
        """Parse a commit. Another program's, or a reset by hand, has no metadata and so no context."""
        return cls(offset, int(match[1]) if (match := _METADATA.fullmatch(metadata or "")) else offset)


@dataclass(slots=True)
class _Partition:
    offset: int  # all before it has been acknowledged
    context_end: int
    end: int = 0
    read_to: float = 0.0  # all that was written before this time has been acknowledged
    pending_end: tuple[int, float] | None = None  # an end that it is yet to reach, and when that was the end
    lead: int = 0  # bytes read while it was ahead of the others


def with_paired_partitions(given: Iterable[PartitionKey], counts: Mapping[str, int]) -> list[PartitionKey]:
    """The partitions to read: those of the topics in `counts` go with the first topic's of the same number.

    This overrides the group's own assignment, so that a run's log events meet its spans.
    """
    given, leader = list(given), next(iter(counts), "")
    numbers = {key.partition for key in given if key.topic == leader}
    paired = [
        PartitionKey(topic, n) for topic, count in counts.items() for n in range(count) if n % counts[leader] in numbers
    ]
    return paired + [key for key in given if key.topic not in counts]


class Assignment:
    """The partitions that one worker reads until the next rebalance, with their offsets and clock."""

    def __init__(self, starts: Mapping[PartitionKey, Commit], max_hold: float) -> None:
        self.partitions = {key: _Partition(start.offset, start.released) for key, start in starts.items()}
        self.tracker: OffsetTracker[tuple[int, ...]] = OffsetTracker(self._offsets(), max_hold)
        self.commits = dict(starts)
        self._began = time.time()

    @property
    def lag(self) -> int:
        return sum(max(each.end - each.offset, 0) for each in self.partitions.values())

    @property
    def lag_seconds(self) -> float:
        return max(time.time() - (self._read_to() or self._began), 0)

    @property
    def uncommitted(self) -> int:
        return sum(max(each.offset - self.commits[key].offset, 0) for key, each in self.partitions.items())

    @property
    def ahead(self) -> set[PartitionKey]:
        """The partitions that must wait for the others to catch up."""
        horizon = self._read_to() + _LEAD_SECONDS
        return {key for key, each in self.partitions.items() if each.lead > _LEAD_BYTES and each.read_to > horizon}

    def is_context(self, message: Message) -> bool:
        partition = self.partitions[message.key]
        if message.offset < partition.offset:  # The log was cut short, so what it holds from here on is new.
            partition.context_end = 0
        return message.offset < partition.context_end

    def position(self, messages: Sequence[Message]) -> SourcePosition:
        """The position of a batch of messages, which are either all context or all new."""
        # A slow clock at the producer must not make its runs look idle.
        written = max(max(message.time, self.partitions[message.key].read_to) for message in messages)
        return self.tracker.position(written, self.is_context(messages[0]))

    def acknowledged(self, messages: Iterable[Message]) -> None:
        horizon = self._read_to() + _LEAD_SECONDS
        for key, offset, written, value in messages:
            partition = self.partitions[key]
            partition.offset, partition.read_to = offset + 1, max(partition.read_to, written)
            partition.lead = partition.lead + len(value) if written > horizon else 0
        self._advance()

    def reached(self, key: PartitionKey, end: int) -> None:
        """Note that a partition has been read to its end. Offsets may be skipped, such as transaction markers."""
        partition = self.partitions[key]
        partition.offset, partition.context_end = end, min(partition.context_end, end)
        self._advance()

    def ended_at(self, ends: Mapping[PartitionKey, int], when: float) -> None:
        """Note the brokers' end offsets at a time. Only this moves the clock of a quiet partition."""
        for key, end in ends.items():
            partition = self.partitions[key]
            partition.end = end
            if partition.pending_end is None or partition.offset >= end or partition.pending_end[0] > end:
                partition.pending_end = end, when
        self._advance()

    def checkpoint(self) -> int:
        """Bring `commits` up to date, between batches. Returns how many runs have just passed `max_hold`."""
        if any(each.offset < each.context_end for each in self.partitions.values()):
            return 0  # It is not yet known which runs the context completes.
        start, released, overlong = self.tracker.checkpoint(self._offsets())
        self.commits = {
            key: Commit(first, max(last, partition.context_end))
            for (key, partition), first, last in zip(self.partitions.items(), start, released, strict=True)
        }
        return overlong

    def _offsets(self) -> tuple[int, ...]:
        return tuple(each.offset for each in self.partitions.values())

    def _read_to(self) -> float:
        return min((each.read_to for each in self.partitions.values()), default=0)

    def _advance(self) -> None:
        for each in self.partitions.values():
            if each.pending_end and each.offset >= each.pending_end[0]:
                each.read_to, each.pending_end = max(each.read_to, each.pending_end[1]), None
        self.tracker.advance(self._read_to())
