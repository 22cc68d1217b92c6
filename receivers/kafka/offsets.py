"""Works out which Kafka offsets are safe to commit."""

import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, NamedTuple, TypeVar

from capybara_collector.pipeline.offsets import Source, SourcePosition

Offsets = TypeVar("Offsets")

_MAX_CHECKPOINTS = 10_000  # past this many, new batches share the last one, which only makes a replay longer


class SafeOffsets(NamedTuple, Generic[Offsets]):
    """Where the next consumer should start."""

    start: Offsets  # no run that reaches `released`, or may still continue, began before this
    released: Offsets  # everything before this has been exported, so it is replayed only as context
    overlong_runs: int  # how many have just passed `max_hold`


@dataclass(slots=True)
class _Run:
    first: int  # the checkpoints before its first and last batches
    last: int
    first_time: float
    last_time: float
    may_continue_until: float = 0.0
    has_new_data: bool = False  # it is not all context


class OffsetTracker(Source, Generic[Offsets]):
    """Tracks the held runs and pinned batches of one assignment of partitions.

    After a rebalance, the next consumer re-reads the uncommitted messages.
    """

    can_replay = True

    def __init__(self, start: Offsets, max_hold: float) -> None:
        self.reachable_for = 0.0
        self._max_hold = max_hold
        self._read_to = self._skipped = 0.0
        self._checkpoints = {0: start}  # offsets between batches, numbered in order
        self._released = self._latest = 0
        self._runs: dict[str, _Run] = {}
        # By holder: when each run was last held, oldest first.
        self._held: dict[Hashable, OrderedDict[str, float]] = defaultdict(OrderedDict)
        self._pins: Counter[int] = Counter()
        self._finished: dict[int, int] = {}  # of the runs that are over: by last checkpoint, the earliest first one

    # For processors and exporters: see `Source`.

    @property
    def now(self) -> float:
        return self._read_to + self._skipped

    def __contains__(self, trace: str) -> bool:
        return trace in self._runs

    def hold(self, holder: Hashable, traces: Iterable[str], position: SourcePosition, linger: float) -> list[str]:
        with_new_data, held, now = [], self._held[holder], time.monotonic()
        for trace in traces:
            if (run := self._runs.get(trace)) is None:
                run = self._runs[trace] = _Run(self._latest, self._latest, position.time, position.time)
            run.last, run.last_time = self._latest, max(run.last_time, position.time)
            run.may_continue_until = max(run.may_continue_until, position.time + linger)
            if run.has_new_data or not position.is_context:
                run.has_new_data, held[trace] = True, now
                held.move_to_end(trace)
                with_new_data.append(trace)
        return with_new_data

    def held_before(self, holder: Hashable, horizon: float) -> list[str]:
        held = self._held[holder]
        return list(takewhile(lambda trace: held[trace] < horizon, held))

    def release(self, holder: Hashable, trace: str) -> None:
        self._held[holder].pop(trace, None)

    def position_of(self, traces: Iterable[str]) -> SourcePosition:
        firsts = (self._runs[trace].first for trace in traces if trace in self._runs)
        return SourcePosition(self, min(firsts, default=self._latest), self.now)

    def pin(self, position: SourcePosition) -> None:
        self._pins[position.checkpoint] += 1

    def unpin(self, position: SourcePosition) -> None:
        self._pins[position.checkpoint] -= 1
        if not self._pins[position.checkpoint]:
            del self._pins[position.checkpoint]

    def skip(self, seconds: float) -> None:
        self._skipped += seconds

    # For the receiver.

    def position(self, written: float, is_context: bool) -> SourcePosition:
        """The position of the batch that is about to be passed on."""
        return SourcePosition(self, self._latest, written + self._skipped, is_context)

    def advance(self, read_to: float) -> None:
        """Move the clock to a time before which every message has been acknowledged."""
        self._read_to = max(self._read_to, read_to)

    def checkpoint(self, offsets: Offsets) -> SafeOffsets[Offsets]:
        """Return what may be committed. Call it between batches, with the offsets acknowledged so far."""
        if offsets != self._checkpoints[self._latest] and len(self._checkpoints) < _MAX_CHECKPOINTS:
            self._latest += 1
            self._checkpoints[self._latest] = offsets
        held: set[str] = set().union(*self._held.values())
        overlong = self._expire(held)
        needed = min([self._latest, *self._pins, *(self._runs[trace].first for trace in held)])
        self._released = released = max(self._released, needed)
        self._finished = {last: first for last, first in self._finished.items() if last >= released}
        start = min([released, *self._finished.values(), *(run.first for run in self._runs.values())])
        for number in range(next(iter(self._checkpoints)), start):
            del self._checkpoints[number]
        return SafeOffsets(self._checkpoints[start], self._checkpoints[released], overlong)

    def _expire(self, held: set[str]) -> int:
        """Forget finished runs, and the beginnings of those past `max_hold`. Returns the number of the latter."""
        now, overlong = self.now, 0
        for trace, run in list(self._runs.items()):
            if run.may_continue_until <= now and trace not in held:
                self._finished[run.last] = min(run.first, self._finished.get(run.last, run.first))
                del self._runs[trace]
            elif run.last_time - run.first_time > self._max_hold:
                run.first, run.first_time = run.last, run.last_time
                overlong += 1
        return overlong
