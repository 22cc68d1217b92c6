"""The `detect` processor."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from ...analysis.extraction import Extraction
from ...analysis.memory import Memory
from ...analysis.panel import Panel
from ...analysis.run import Run
from ...analysis.signals import Lens
from ...pipeline.batch import Batch, DataType
from ...pipeline.committer import Committer
from ...pipeline.component import Processor
from ...pipeline.errors import CapybaraError, RetryableError
from ...pipeline.model import Finding, Step
from .ledger import Ledger, encode
from .lessons import LessonFile
from .schedule import Schedule
from .scrub import Scrubber
from .settings import DetectSettings
from .tally import Growth, Tally, add
from .verdict import Verdict, revise

_TICK = 0.1
_EXPIRY_TICK = 5.0
_RUNS_AT_ONCE = 200


class Detect(Processor[DetectSettings]):
    """Puts runs together from their spans and judges them. Findings leave as spans."""

    settings_type = DetectSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})
    needs_meaning = True
    informs = True

    _disk: Committer[Mapping[str, bytes]] | None = None
    _lessons: LessonFile | None = None

    async def start(self) -> None:
        if DataType.TRACES not in self.emit:
            raise CapybaraError(f"{self.context.id} needs a traces pipeline of the same name for its findings")
        self._lessons = LessonFile(self.context.state.key_dir, self.context.state.stores_mark)
        self._panel = Panel(self.settings.detectors, Memory(self._lessons.load))
        self._extraction = Extraction(self._panel.signals, Lens(self.context.state.key, self.censors))
        self._scrub = Scrubber(self.censors_after) if self.censors_after else None
        self._schedule = Schedule(self.settings.settle, self.settings.idle)
        self._tally = Tally(self.context.meter)
        self._judging = asyncio.Lock()
        self._busy = asyncio.Event()
        self._ledger = Ledger(self.context.folder(), self.settings.max_state_mib * 2**20)
        self._disk = Committer("detect", self._ledger.add)
        for trace in await self._disk.call(self._ledger.unjudged):
            self._arrived(trace, has_root=False)
        self.context.spawn(self._judge_when_due())
        self.context.spawn(self._expire())

    def inspect(self, batch: Batch) -> None:
        for view in batch.views:
            self._extraction.inspect(view)

    async def process(self, batch: Batch) -> Batch:
        assert self._disk
        runs: dict[str, list[Step]] = defaultdict(list)
        for view in batch.views:
            step = view.step
            if not step.event or step.inputs or step.outputs or step.usage or step.signals:
                runs[view.trace].append(self._scrub(step) if self._scrub else step)
        if not runs:
            return batch
        if len(self._schedule) >= self.settings.max_open_runs and any(run not in self._schedule for run in runs):
            raise RetryableError(f"{len(self._schedule):,} runs are open already (max_open_runs)")
        await self._disk.commit({trace: encode(steps) for trace, steps in runs.items()})
        for trace, steps in runs.items():
            self._arrived(trace, any(step.is_root for step in steps))
        return batch

    async def drain(self) -> None:
        assert self._disk
        # Never released: from here on only this judges.
        await self._judging.acquire()
        while traces := await self._disk.call(self._ledger.unjudged):
            for first in range(0, len(traces), _RUNS_AT_ONCE):
                await self._judge(dict.fromkeys(traces[first : first + _RUNS_AT_ONCE], True))

    async def stop(self) -> None:
        if self._disk:
            await self._disk.close(self._ledger.close)
        if self._lessons:
            self._lessons.close()

    def _arrived(self, trace: str, has_root: bool) -> None:
        self._schedule.arrived(trace, has_root, time.monotonic())
        self._busy.set()

    async def _judge_when_due(self) -> None:
        while True:
            if not self._schedule:
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_TICK)
            async with self._judging:
                while due := self._schedule.take_due(time.monotonic(), _RUNS_AT_ONCE):
                    try:
                        outcomes = await self._judge(due)
                    except CapybaraError as error:
                        self.log.warning("findings will be sent later: %s", error)
                        for trace in due:
                            self._schedule.failed(trace, time.monotonic())
                        break
                    for trace, outcome in outcomes.items():
                        self._schedule.judged(trace, *outcome, time.monotonic())

    async def _judge(self, runs: dict[str, bool]) -> dict[str, tuple[bool, float]]:
        """Judge runs, each with whether it counts as over. Returns whether each has ended, and the time it took."""
        assert self._disk
        outcomes, closed, stores = {}, {}, self.context.state.stores_mark
        latest: dict[str, list[Finding]] = {}
        news: list[Finding] = []
        grown: dict[str, Growth] = {}
        records = await self._disk.call(lambda: self._ledger.read(runs))
        for trace, record in sorted(records.items(), key=lambda each: each[1].start):
            started = time.thread_time()
            run = Run(record.steps)
            ended = runs[trace] or run.has_root
            found = self._panel.judge(trace, run, ended)
            if found or record.verdict.findings:
                revised, unsent = revise(record.verdict.for_stores(stores), found, ended, time.time_ns() // 1000)
                if unsent:
                    latest[trace] = revised
                    news += unsent
            if growth := self._tally.growth(record.counted, run, found, ended):
                grown[trace] = growth
            if ended:
                closed[trace] = record.stamp
            outcomes[trace] = ended, time.thread_time() - started
        await self._save_lessons()
        if news:
            # Noted first, so that a finding sent just before a crash can still be withdrawn after it.
            await self._record({trace: Verdict(each, delivered=False) for trace, each in latest.items()}, {}, {})
            await self.emit[DataType.TRACES](Batch.of_findings(news))
        if news or closed:
            await self._record({trace: Verdict(each, stores=stores) for trace, each in latest.items()}, closed, grown)
        return outcomes

    async def _save_lessons(self) -> None:
        assert self._disk and self._lessons
        if changed := self._panel.memory.changed:
            await self._disk.call(partial(self._lessons.save, changed))
        self._panel.memory.saved()

    async def _record(self, verdicts: dict[str, Verdict], closed: dict[str, bytes], grown: dict[str, Growth]) -> None:
        assert self._disk
        counted = [(trace, growth.counted) for trace, growth in grown.items()]
        await self._disk.call(lambda: self._ledger.record(verdicts, closed, counted))
        add(grown.values())

    async def _expire(self) -> None:
        assert self._disk
        while True:
            await asyncio.sleep(_EXPIRY_TICK)
            with suppress(RetryableError):
                while await self._disk.call(lambda: self._ledger.expire(self.settings.late_window)):
                    pass
