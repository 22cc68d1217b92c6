"""The hold contract: what a receiver that can replay its source may let go of.

Such a receiver reads under a `OffsetTracker`, and its batches carry a `SourcePosition`. A component that keeps
something past the
acknowledgement, where only this machine has it, holds the run or pins the lease. Other batches carry no ticket.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from xxhash import xxh3_128_digest

Place = TypeVar("Place")

_MAX_CUTS = 10_000  # past this many, all that comes counts as one stretch, which only makes a replay longer


class SourcePosition(NamedTuple):
    lease: OffsetTracker[Any]
    cut: int  # from where a replay would make this batch again
    time: float  # when the batch entered the source, on the lease's clock
    # Context was exported under an earlier lease. Processors see it, to know their runs whole; exporters do not.
    is_context: bool = False


class Checkpoint(NamedTuple, Generic[Place]):
    """Where the next reader is to begin."""

    start: Place  # no run that reaches `released`, or may still go on, began before this
    released: Place  # all before this is done with, and so is context
    let_go: int  # runs that have just passed `max_hold`


@dataclass(slots=True)
class _Run:
    first: int  # the cuts that its first and last batches came after
    last: int
    since: float
    latest: float
    until: float = 0.0  # it may still go on
    awake: bool = False  # some of it is no context


class OffsetTracker(Generic[Place]):
    """One receiver's tenure of a part of its source. Once it has `ended`, what it held is another's to finish."""

    def __init__(self, start: Place, max_hold: float) -> None:
        self.ended = False
        self.in_touch = 0.0  # for how many seconds the source has been reachable without a break
        self._max_hold = max_hold
        self._read_to = self._skipped = 0.0
        self._cuts = {0: start}  # places between batches, numbered in order
        self._released = self._top = 0
        self._runs: dict[str, _Run] = {}
        self._held: dict[Hashable, set[str]] = defaultdict(set)
        self._pins: Counter[int] = Counter()
        self._reach: dict[int, int] = {}  # of the runs that are over: by their last cut, the earliest first one

    # For processors and exporters.

    @property
    def now(self) -> float:
        """All that entered the source before this time has been passed on. It stands still while nothing is read."""
        return self._read_to + self._skipped

    def __contains__(self, trace: str) -> bool:
        """Whether a run is held or may still go on."""
        return trace in self._runs

    def hold(self, holder: Hashable, traces: Iterable[str], ticket: SourcePosition, linger: float = 0) -> list[str]:
        """Have these runs of a batch replayed whole, until `release`. Returns them, less those that are only context.

        For `linger` seconds more they are replayed as context, in case they go on.
        """
        awake = []
        for trace in traces:
            if (run := self._runs.get(trace)) is None:
                run = self._runs[trace] = _Run(self._top, self._top, ticket.time, ticket.time)
            run.last, run.latest = self._top, max(run.latest, ticket.time)
            run.until = max(run.until, ticket.time + linger)
            if run.awake or not ticket.is_context:
                run.awake = True
                awake.append(trace)
        self._held[holder].update(awake)
        return awake

    def release(self, holder: Hashable, trace: str) -> None:
        self._held[holder].discard(trace)

    def ticket_for(self, traces: Iterable[str]) -> SourcePosition:
        """For a batch that a processor makes of these runs."""
        firsts = (self._runs[trace].first for trace in traces if trace in self._runs)
        return SourcePosition(self, min(firsts, default=self._top), self.now)

    def pin(self, ticket: SourcePosition) -> None:
        """Have a batch replayed, however long it takes until `unpin`."""
        self._pins[ticket.cut] += 1

    def unpin(self, ticket: SourcePosition) -> None:
        self._pins[ticket.cut] -= 1
        if not self._pins[ticket.cut]:
            del self._pins[ticket.cut]

    def skip(self, seconds: float) -> None:
        """For a holder that refuses batches until time has passed, which it otherwise would not."""
        self._skipped += seconds

    # For the receiver.

    def ticket(self, time: float, is_context: bool) -> SourcePosition:
        return SourcePosition(self, self._top, time + self._skipped, is_context)

    def advance(self, read_to: float) -> None:
        self._read_to = max(self._read_to, read_to)

    def checkpoint(self, place: Place) -> Checkpoint[Place]:
        """Call between batches, with the place before which all have been acknowledged."""
        if place != self._cuts[self._top] and len(self._cuts) < _MAX_CUTS:
            self._top += 1
            self._cuts[self._top] = place
        held: set[str] = set().union(*self._held.values())
        let_go = self._age(held)
        needed = min([self._top, *self._pins, *(self._runs[trace].first for trace in held)])
        self._released = released = max(self._released, needed)
        self._reach = {last: first for last, first in self._reach.items() if last >= released}
        start = min([released, *self._reach.values(), *(run.first for run in self._runs.values())])
        for cut in range(next(iter(self._cuts)), start):
            del self._cuts[cut]
        return Checkpoint(self._cuts[start], self._cuts[released], let_go)

    def _age(self, held: set[str]) -> int:
        """Forget the runs that are over, and the beginnings of those that are too long, whose number it returns."""
        now, over, too_long = self.now, [], 0
        for trace, run in self._runs.items():
            if run.until <= now and trace not in held:
                self._reach[run.last] = min(run.first, self._reach.get(run.last, run.first))
                over.append(trace)
            elif run.latest - run.since > self._max_hold:
                run.first, run.since = run.last, run.latest
                too_long += 1
        for trace in over:
            del self._runs[trace]
        return too_long


class Pins:
    """Keeps leases pinned for payloads that wait in a queue."""

    def __init__(self) -> None:
        self._pins: dict[bytes, list[SourcePosition]] = defaultdict(list)

    def add(self, payload: bytes, ticket: SourcePosition) -> None:
        ticket.lease.pin(ticket)
        self._pins[xxh3_128_digest(payload)].append(ticket)

    def replace(self, old: bytes, new: bytes | None) -> None:
        """A payload was rewritten in the queue, or deleted from it."""
        if new is not None and (pins := self._pins.get(xxh3_128_digest(old))):
            self.add(new, pins[-1])
        self.remove(old)

    def remove(self, *payloads: bytes) -> None:
        """Equal payloads stand in for one another. One that has no pin is passed over."""
        for key in map(xxh3_128_digest, payloads if self._pins else ()):
            if pins := self._pins.get(key):
                ticket = pins.pop()
                ticket.lease.unpin(ticket)
                if not pins:
                    del self._pins[key]
