"""The `detect` processor."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from capybara_collector.analysis import search
from capybara_collector.analysis.detector_set import DetectorSet
from capybara_collector.analysis.extraction import Extraction
from capybara_collector.analysis.long_runs import is_too_long, judge_in_part
from capybara_collector.analysis.memory import Memory
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import Lens
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Processor
from capybara_collector.pipeline.erasure.contracts import KeptRuns, OnThread
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.model import Finding, Step
from capybara_collector.pipeline.offsets import OffsetTracker, SourcePosition
from capybara_collector.pipeline.storage.formats import STEPS
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.processors.detect.detector_history import DetectorHistory
from capybara_collector.processors.detect.handover import Handover
from capybara_collector.processors.detect.metrics import MetricsUpdate, RunMetrics, add
from capybara_collector.processors.detect.pace import Pace
from capybara_collector.processors.detect.revisions import EmittedFindings, revise
from capybara_collector.processors.detect.run_state import FullError, Replayable, RunStateStore
from capybara_collector.processors.detect.schedule import Schedule
from capybara_collector.processors.detect.scrub import Scrubber
from capybara_collector.processors.detect.settings import DetectSettings

_TICK = 0.1
_EXPIRY_TICK = 1.0
_RUNS_AT_ONCE = 200
_FULL_WAIT = 1.0


class Detect(Processor[DetectSettings]):
    """Puts runs together from their spans and judges them. Findings leave as spans."""

    settings_type = DetectSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})
    needs_meaning = True
    informs = True

    _disk: GroupCommitWriter[Mapping[str, bytes]] | None = None
    _lessons: DetectorHistory | None = None
    _drained = False

    async def start(self) -> None:
        if DataType.TRACES not in self.emit:
            raise CapybaraError(f"{self.context.id} needs a traces pipeline of the same name for its findings")
        search.prepare()
        self._lessons = DetectorHistory(self.context.state.key_dir, self.context.state.stores_mark)
        leaves_content = all(redactor.quote("text") for redactor in self.redactors)
        only = ["secret_leak"] if self.settings.before_workers and leaves_content else None
        self._detector_set = DetectorSet(self.settings.detectors, Memory(self._lessons.load), only)
        self._extraction = Extraction(self._detector_set.signals, Lens(self.context.state.key, self.redactors))
        self._scrub = Scrubber(self.redactors_after) if self.redactors_after else None
        # One for each clock: a lease's, or with none this machine's.
        self._schedules: dict[OffsetTracker[Any] | None, Schedule] = defaultdict(
            partial(Schedule, self.settings.settle, self.settings.idle)
        )
        self._handover = Handover(self.exporters, self._detector_set.types, self._extraction, self.context.meter)
        self._tally = RunMetrics(self.context.meter)
        self._too_long: set[str] = set()  # runs whose further steps are not kept
        self._judging = asyncio.Lock()
        self._busy = asyncio.Event()
        self._run_states = RunStateStore(self.context.folder(), self.settings.max_state_mib * 2**20)
        self._disk = GroupCommitWriter("detect", self._run_states.add)
        self._arrived(dict.fromkeys(await self._disk.call(self._run_states.unjudged), False))
        self.context.spawn(self._judge_when_due())
        self.context.spawn(self._expire())

    def inspect(self, batch: Batch) -> None:
        self._extraction.inspect(batch.views)

    async def process(self, batch: Batch) -> Batch:
        assert self._disk
        runs: dict[str, list[Step]] = defaultdict(list)
        rooted = set()
        for view in batch.views:
            step = view.step
            if view.trace in self._too_long:
                continue
            if not step.event or step.inputs or step.outputs or step.usage or step.signals:
                runs[view.trace].append(self._scrub(step) if self._scrub else step)
                if step.is_root:
                    rooted.add(view.trace)
        if not runs:
            return batch
        ticket, encoded = batch.ticket, {trace: STEPS.encode(steps) for trace, steps in runs.items()}
        schedule = self._schedules[ticket.lease if ticket else None]
        try:
            if len(schedule) >= self.settings.max_open_runs and any(run not in schedule for run in runs):
                raise FullError(f"{len(schedule):,} runs are open already (max_open_runs)")
            await self._disk.commit(Replayable(encoded) if ticket else encoded)
        except FullError as error:
            if ticket:
                ticket.lease.skip(_FULL_WAIT)
                error.retry_after = _FULL_WAIT
            raise
        self._arrived({trace: trace in rooted for trace in runs}, ticket)
        return batch

    async def drain(self) -> None:
        assert self._disk
        async with self._judging:
            self._drained = True  # From here on only this judges.
            while traces := await self._disk.call(self._run_states.unjudged):
                for first in range(0, len(traces), _RUNS_AT_ONCE):
                    await self._judge(dict.fromkeys(traces[first : first + _RUNS_AT_ONCE], True))

    async def stop(self) -> None:
        if self._disk:
            await self._disk.close(self._run_states.close)
        if self._lessons:
            self._lessons.close()

    @property
    def kept_runs(self) -> KeptRuns:
        """An erased run that is still scheduled is judged with no steps, which finds nothing and ends its lease."""
        assert self._disk and self._lessons
        return OnThread(self._lessons, self._run_states, call=self._disk.call, lock=self._judging)

    @classmethod
    @asynccontextmanager
    async def kept_runs_in(cls, folder: Path, output: Path | None) -> AsyncIterator[KeptRuns]:
        with closing(DetectorHistory(folder.parent, b"")) as lessons, closing(RunStateStore(folder, 0)) as run_states:
            yield OnThread(lessons, run_states)

    def _arrived(self, runs: Mapping[str, bool], ticket: SourcePosition | None = None) -> None:
        """Each run comes with whether its root is among the new steps."""
        lease, now = (ticket.lease, ticket.time) if ticket else (None, time.monotonic())
        schedule = self._schedules[lease]
        for trace in lease.hold(self, runs, ticket, self.settings.idle) if lease and ticket else runs:
            schedule.arrived(trace, runs[trace], now)
        self._busy.set()

    async def _judge_when_due(self) -> None:
        while True:
            if not any(self._schedules.values()):
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_TICK)
            async with self._judging:
                if self._drained:
                    return
                for lease in list(self._schedules):
                    await self._judge_due(lease)
                    if lease and lease.ended:  # Its open runs are known only in part, and are another worker's now.
                        del self._schedules[lease]

    async def _judge_due(self, lease: OffsetTracker[Any] | None) -> None:
        schedule = self._schedules[lease]
        clock: Callable[[], float] = (lambda: lease.now) if lease else time.monotonic
        while not (lease and lease.ended):
            if not (due := schedule.take_due(clock(), _RUNS_AT_ONCE, lease.in_touch if lease else math.inf)):
                return
            try:
                outcomes = await self._judge(due, lease)
            except CapybaraError as error:
                self.log.warning("findings will be sent later: %s", error)
                for trace in due:
                    schedule.failed(trace, clock())
                return
            for trace, (ended, seconds) in outcomes.items():
                if lease and ended and not schedule.is_waiting(trace):
                    lease.release(self, trace)
                schedule.judged(trace, ended, seconds, clock())

    async def _judge(
        self, runs: dict[str, bool], lease: OffsetTracker[Any] | None = None
    ) -> dict[str, tuple[bool, float]]:
        """Judge runs, each with whether it counts as over. Returns whether each has ended, and the time it took."""
        assert self._disk
        outcomes, closed, stores = {}, {}, self.context.state.deliveries_mark
        latest: dict[str, list[Finding]] = {}
        news: list[Finding] = []
        grown: dict[str, MetricsUpdate] = {}
        # Asked first: a store gets our steps after the ledger does, so it has more only if another worker wrote them.
        recalled = await self._handover.recall(list(runs)) if lease else {}
        records = await self._disk.call(lambda: self._run_states.read(runs))
        partly_known = await self._handover.complete(records, recalled, runs)
        pace = Pace()
        for trace in sorted(records, key=lambda trace: records[trace].start):
            await pace.begin()
            record = records.pop(trace)
            run = Run(record.steps)
            ended = runs[trace] or run.has_root
            # Steps that came just now may have been read far ahead of the log events that go with them.
            if trace in partly_known or (lease and ended and self._schedules[lease].is_waiting(trace)):
                outcomes[trace] = ended, pace.seconds()
                continue
            if in_part := is_too_long(record.steps):
                self._too_long.add(trace)
            found = (
                judge_in_part(self._detector_set, trace, run)
                if in_part
                else self._detector_set.judge(trace, run, ended)
            )
            if found or record.verdict.findings:
                verdict = record.verdict.for_stores(stores)
                revised, unsent = revise(verdict, found, ended, time.time_ns() // 1000, by_worker=bool(lease))
                if unsent:
                    latest[trace] = revised
                    news += unsent
            if growth := self._tally.growth(record.counted, run, found, ended):
                grown[trace] = growth
            if ended:
                closed[trace] = record.stamp
            outcomes[trace] = ended, pace.seconds()
        await self._save_lessons()
        if news:
            # Noted first, so that a finding sent just before a crash can still be withdrawn after it.
            await self._record(
                {trace: EmittedFindings(each, delivered=False) for trace, each in latest.items()}, {}, {}
            )
            await self.emit[DataType.TRACES](Batch.of_findings(news, lease.ticket_for(latest) if lease else None))
        if news or closed:
            await self._record(
                {trace: EmittedFindings(each, stores=stores) for trace, each in latest.items()}, closed, grown
            )
        return outcomes

    async def _save_lessons(self) -> None:
        assert self._disk and self._lessons
        if changed := self._detector_set.memory.changed:
            await self._disk.call(partial(self._lessons.save, changed))
        self._detector_set.memory.saved()

    async def _record(
        self, verdicts: dict[str, EmittedFindings], closed: dict[str, bytes], grown: dict[str, MetricsUpdate]
    ) -> None:
        assert self._disk
        counted = [(trace, growth.counted) for trace, growth in grown.items()]
        await self._disk.call(lambda: self._run_states.record(verdicts, closed, counted))
        add(grown.values())

    async def _expire(self) -> None:
        assert self._disk
        while True:
            await asyncio.sleep(_EXPIRY_TICK)
            with suppress(RetryableError):
                while await self._disk.call(
                    lambda: self._run_states.expire(self.settings.late_window, self._is_leased)
                ):
                    pass

    def _is_leased(self, trace: str) -> bool:
        return any(lease and not lease.ended and trace in lease for lease in list(self._schedules))
