"""Decides when each open run is next judged."""

import heapq
from dataclasses import dataclass

# A run that keeps growing is judged this often...
_INTERVAL = 2.0
# ...unless it is long: then it waits this many times as long as judging it took, or until its root comes. So a burst
# costs the same per span however long the run, and a trickle takes at most 2% of a core.
_COOLDOWN_FACTOR = 50


@dataclass(slots=True)
class _OpenRun:
    last_arrival: float
    waiting_since: float
    waiting: bool = False  # it has steps not yet judged
    has_root: bool = False
    not_before: float = 0.0
    planned: float = float("inf")


class Schedule:
    """A priority queue of open runs, by when each is due. Times are seconds on any one clock."""

    def __init__(self, settle: float, idle: float) -> None:
        self._settle, self._idle = settle, idle
        self._open: dict[str, _OpenRun] = {}
        self._heap: list[tuple[float, str]] = []

    def __len__(self) -> int:
        return len(self._open)

    def __contains__(self, trace: str) -> bool:
        return trace in self._open

    def arrived(self, trace: str, has_root: bool, now: float) -> None:
        """Note that a run has new steps."""
        run = self._open.get(trace)
        if run is None:
            run = self._open[trace] = _OpenRun(now, now)
        if has_root and not run.has_root:
            run.has_root, run.waiting_since, run.not_before = True, now, 0.0
        elif not run.waiting:
            run.waiting_since = now
        run.last_arrival, run.waiting = max(run.last_arrival, now), True
        self._plan(trace, run, self._due(run))

    def take_due(self, now: float, most: int, reachable_for: float = float("inf")) -> dict[str, bool]:
        """Take the runs to judge now, each with whether it has gone idle. Report back with `judged` or `failed`.

        A run's silence counts only for the last `reachable_for` seconds: before that, its source was unreachable.
        """
        due: dict[str, bool] = {}
        while self._heap and self._heap[0][0] <= now and len(due) < most:
            planned, trace = heapq.heappop(self._heap)
            run = self._open.get(trace)
            if run is None or run.planned != planned:
                continue
            run.planned = float("inf")
            if reachable_for < self._idle:
                run.last_arrival = max(run.last_arrival, now - reachable_for)
            if (later := self._due(run)) > now:
                self._plan(trace, run, later)
            else:
                due[trace] = now >= run.last_arrival + self._idle
                run.waiting = False
        return due

    def is_waiting(self, trace: str) -> bool:
        """Whether a run has had steps since it was last taken."""
        return self._open[trace].waiting

    def judged(self, trace: str, ended: bool, seconds: float, now: float) -> None:
        """Reschedule or drop a run that took `seconds` to judge."""
        run = self._open[trace]
        run.not_before = now + seconds * _COOLDOWN_FACTOR
        # A long run that has ended is remembered until it is idle, in case it goes on and must be rate-limited.
        if (
            ended
            and not run.waiting
            and (seconds * _COOLDOWN_FACTOR < _INTERVAL or now >= run.last_arrival + self._idle)
        ):
            del self._open[trace]
        else:
            self._plan(trace, run, self._due(run))

    def failed(self, trace: str, now: float) -> None:
        """Retry a run that could not be judged."""
        run = self._open[trace]
        run.waiting, run.not_before = True, now + _INTERVAL
        self._plan(trace, run, run.not_before)

    def _due(self, run: _OpenRun) -> float:
        idle = run.last_arrival + self._idle
        if not run.waiting:
            return idle
        due = run.waiting_since + (self._settle if run.has_root else _INTERVAL)
        return max(min(idle, due), run.not_before)

    def _plan(self, trace: str, run: _OpenRun, when: float) -> None:
        if when < run.planned:
            run.planned = when
            heapq.heappush(self._heap, (when, trace))
