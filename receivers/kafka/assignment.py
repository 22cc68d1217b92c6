"""A worker's partitions from one rebalance to the next: how far each has been read, and what may be committed."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capybara_collector.pipeline.offsets import SourcePosition
from capybara_collector.receivers.kafka.offsets import OffsetTracker

# A partition that is read this far ahead of another waits for it, or its runs would all be open at once.
_LEAD_SECONDS, _LEAD_BYTES = 10.0, 16 * 2**20
_NOTE = re.compile(r"capybara released=(\d{1,19})")


class Key(NamedTuple):
    topic: str
    partition: int


class Message(NamedTuple):
    key: Key
    offset: int
    time: float
    value: bytes


class Commit(NamedTuple):
    """The next owner reads from `offset`, and takes what lies before `released` as context."""

    offset: int
    released: int

    @property
    def note(self) -> str:
        return f"capybara released={self.released}"

    @classmethod
    def noted(cls, offset: int, note: str | None) -> "Commit":
        """Another program's commit, or a reset by hand, has no note and so no context."""
        return cls(offset, int(match[1]) if (match := _NOTE.fullmatch(note or "")) else offset)


@dataclass(slots=True)
class _Partition:
    offset: int  # all before it has been acknowledged
    context_end: int
    end: int = 0
    read_to: float = 0.0  # all that was written before this time has been acknowledged
    mark: tuple[int, float] | None = None  # an end that it is yet to reach, and when that was the end
    lead: int = 0  # bytes


def with_followers(given: Iterable[Key], counts: Mapping[str, int]) -> list[Key]:
    """Partitions of the topics in `counts` go with the first's of the same number, whatever the group was told."""
    given, leader = list(given), next(iter(counts), "")
    numbers = {key.partition for key in given if key.topic == leader}
    paired = [Key(topic, n) for topic, count in counts.items() for n in range(count) if n % counts[leader] in numbers]
    return paired + [key for key in given if key.topic not in counts]


class Assignment:
    def __init__(self, starts: Mapping[Key, Commit], max_hold: float) -> None:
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
    def ahead(self) -> set[Key]:
        horizon = self._read_to() + _LEAD_SECONDS
        return {key for key, each in self.partitions.items() if each.lead > _LEAD_BYTES and each.read_to > horizon}

    def is_context(self, message: Message) -> bool:
        partition = self.partitions[message.key]
        if message.offset < partition.offset:  # The log was cut short, so what it holds from here on is new.
            partition.context_end = 0
        return message.offset < partition.context_end

    def position(self, messages: Sequence[Message]) -> SourcePosition:
        """For messages that are all context, or none. A slow clock at the writer must not make its runs look idle."""
        written = max(max(message.time, self.partitions[message.key].read_to) for message in messages)
        return self.tracker.position(written, self.is_context(messages[0]))

    def acknowledged(self, messages: Iterable[Message]) -> None:
        horizon = self._read_to() + _LEAD_SECONDS
        for key, offset, written, value in messages:
            partition = self.partitions[key]
            partition.offset, partition.read_to = offset + 1, max(partition.read_to, written)
            partition.lead = partition.lead + len(value) if written > horizon else 0
        self._advance()

    def reached(self, key: Key, end: int) -> None:
        """The partition has no more, for now. Offsets may be skipped, as those that end transactions are."""
        partition = self.partitions[key]
        partition.offset, partition.context_end = end, min(partition.context_end, end)
        self._advance()

    def ended_at(self, ends: Mapping[Key, int], when: float) -> None:
        """Only the brokers' word that there is no more lets time pass in a quiet partition."""
        for key, end in ends.items():
            partition = self.partitions[key]
            partition.end = end
            if partition.mark is None or partition.offset >= end or partition.mark[0] > end:
                partition.mark = end, when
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
            if each.mark and each.offset >= each.mark[0]:
                each.read_to, each.mark = max(each.read_to, each.mark[1]), None
        self.tracker.advance(self._read_to())
