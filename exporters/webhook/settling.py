"""Holds back the findings of runs that are still going, since a retry or an answer may yet withdraw them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from capybara_collector.exporters.webhook.settings import Wait
from capybara_collector.pipeline.batch import Batch


@dataclass(slots=True)
class _UnsettledRun:
    due: float
    deadline: float
    has_root: bool = False


class UnsettledRuns:
    """The runs that have findings waiting, and when each is settled. After a restart the waits begin again."""

    def __init__(self, wait: Wait) -> None:
        self._wait = wait
        self._runs: dict[str, _UnsettledRun] = {}

    def __contains__(self, trace: str) -> bool:
        return trace in self._runs

    def watch(self, trace: str) -> Callable[[], bool]:
        """Start to follow a run, and return a function that says whether it is settled."""
        now, wait = time.monotonic(), self._wait
        run = self._runs.setdefault(trace, _UnsettledRun(now + min(wait.idle, wait.at_most), now + wait.at_most))

        def is_settled() -> bool:
            if (settled := time.monotonic() >= run.due) and self._runs.get(trace) is run:
                del self._runs[trace]
            return settled

        return is_settled

    def notice(self, batch: Batch) -> None:
        """A span shows that its run is still going, and a root that it is over."""
        now = time.monotonic()
        for view in batch.views if self._runs else ():
            if run := self._runs.get(view.trace):
                if view.step.is_root:
                    run.has_root, run.deadline = True, min(run.deadline, now + self._wait.after_root)
                run.due = run.deadline if run.has_root else min(run.deadline, now + self._wait.idle)

    def settle(self, trace: str) -> None:
        """End the wait: the run has been evaluated with its root."""
        if run := self._runs.get(trace):
            run.due = run.deadline = 0

    def settle_ended(self) -> None:
        """At shutdown, `detect` has evaluated every root that came."""
        for trace in [trace for trace, run in self._runs.items() if run.has_root]:
            self.settle(trace)
