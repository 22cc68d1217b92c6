"""The `detect` processor."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path

from capybara_collector.analysis.detector_set import DetectorSet
from capybara_collector.analysis.evaluator import Evaluation, complete, evaluate
from capybara_collector.analysis.extraction import Extraction
from capybara_collector.analysis.long_runs import is_too_long
from capybara_collector.analysis.memory import Memory
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import Lens
from capybara_collector.analysis.text import pattern_set
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Processor
from capybara_collector.pipeline.erasure.contracts import KeptRuns, OnThread
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.model import Finding, Step
from capybara_collector.pipeline.offsets import DIRECT, Source
from capybara_collector.pipeline.storage.formats import STEPS
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.processors.detect.completion import StoreLookup, learned_types
from capybara_collector.processors.detect.detector_history import DetectorHistory
from capybara_collector.processors.detect.metrics import MetricsUpdate, RunMetrics, add
from capybara_collector.processors.detect.run_state import (
    EmittedFindings,
    FullError,
    Replayable,
    RunState,
    RunStateStore,
)
from capybara_collector.processors.detect.schedule import Schedule
from capybara_collector.processors.detect.scrub import Scrubber
from capybara_collector.processors.detect.settings import DetectSettings

_TICK = 0.1
_EXPIRY_TICK = 1.0
_RUNS_AT_ONCE = 200
_FULL_WAIT = 1.0
_YIELD_AFTER = 0.002  # seconds of evaluating, after which the event loop gets a turn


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
        pattern_set.prepare()
        self._lessons = DetectorHistory(self.context.state.key_dir, self.context.state.stores_mark)
        leaves_content = all(redactor.quote("text") for redactor in self.redactors)
        only = ["secret_leak"] if self.settings.before_workers and leaves_content else None
        self._detector_set = DetectorSet(self.settings.detectors, Memory(self._lessons.load), only)
        self._extraction = Extraction(self._detector_set.signals, Lens(self.context.state.key, self.redactors))
        self._scrub = Scrubber(self.redactors_after) if self.redactors_after else None
        # One for each source, since each has its own clock.
        self._schedules: dict[Source, Schedule] = defaultdict(
            lambda: Schedule(self.settings.settle, self.settings.idle)
        )
        self._adopted_types = set(self._detector_set.types) - learned_types()
        self._partial = self.context.meter.counter("capybara_partial_runs", "Runs too incomplete to be judged.")
        self._tally = RunMetrics(self.context.meter)
        self._too_long: set[str] = set()  # runs whose further steps are not kept
        self._judging = asyncio.Lock()
        self._busy = asyncio.Event()
        self._run_states = RunStateStore(self.context.folder(), self.settings.max_state_mib * 2**20)
        self._disk = GroupCommitWriter("detect", self._run_states.add)
        for trace in await self._disk.call(self._run_states.unjudged):
            self._schedules[DIRECT].arrived(trace, False, DIRECT.now)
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
            # This takes every log event that a store does, so a store that has more of a run has had it before.
            if not step.event or view.inputs or view.outputs or step.usage or step.finish or step.signals:
                runs[view.trace].append(self._scrub(step) if self._scrub else step)
                if step.is_root:
                    rooted.add(view.trace)
        if not runs:
            return batch
        source, encoded = batch.origin, {trace: STEPS.encode(steps) for trace, steps in runs.items()}
        schedule = self._schedules[source]
        try:
            if len(schedule) >= self.settings.max_open_runs and any(run not in schedule for run in runs):
                raise FullError(f"{len(schedule):,} runs are open already (max_open_runs)")
            await self._disk.commit(Replayable(encoded) if source.can_replay else encoded)
        except FullError as error:
            if source.can_replay:
                source.skip(_FULL_WAIT)
                error.retry_after = _FULL_WAIT
            raise
        now = batch.arrived_at
        for trace in batch.hold(self, runs, linger=self.settings.idle):
            schedule.arrived(trace, trace in rooted, now)
        self._busy.set()
        return batch

    async def drain(self) -> None:
        assert self._disk
        async with self._judging:
            self._drained = True  # From here on only this judges.
            while traces := await self._disk.call(self._run_states.unjudged):
                for first in range(0, len(traces), _RUNS_AT_ONCE):
                    await self._judge(dict.fromkeys(traces[first : first + _RUNS_AT_ONCE], True), DIRECT)

    async def stop(self) -> None:
        if self._disk:
            await self._disk.close(self._run_states.close)
        if self._lessons:
            self._lessons.close()

    @property
    def kept_runs(self) -> KeptRuns:
        """An erased run that is still scheduled is judged with no steps, which finds nothing and releases it."""
        assert self._disk and self._lessons
        return OnThread(self._lessons, self._run_states, call=self._disk.call, lock=self._judging)

    @classmethod
    @asynccontextmanager
    async def kept_runs_in(cls, folder: Path, output: Path | None) -> AsyncIterator[KeptRuns]:
        with closing(DetectorHistory(folder.parent, b"")) as lessons, closing(RunStateStore(folder, 0)) as run_states:
            yield OnThread(lessons, run_states)

    async def _judge_when_due(self) -> None:
        while True:
            if not any(self._schedules.values()):
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_TICK)
            async with self._judging:
                if self._drained:
                    return
                for source in list(self._schedules):
                    await self._judge_due(source)
                    if source.ended:  # Its open runs are known only in part, and are another worker's now.
                        del self._schedules[source]

    async def _judge_due(self, source: Source) -> None:
        schedule = self._schedules[source]
        while not source.ended and (due := schedule.take_due(source.now, _RUNS_AT_ONCE, source.reachable_for)):
            try:
                outcomes = await self._judge(due, source)
            except CapybaraError as error:
                self.log.warning("findings will be sent later: %s", error)
                for trace in due:
                    schedule.failed(trace, source.now)
                return
            for trace, (ended, seconds) in outcomes.items():
                if ended and not schedule.is_waiting(trace):
                    source.release(self, trace)
                schedule.judged(trace, ended, seconds, source.now)

    async def _judge(self, runs: dict[str, bool], source: Source) -> dict[str, tuple[bool, float]]:
        """Evaluate runs, each given with whether it is idle, and emit their revisions.

        Returns for each whether it has ended, and the CPU seconds that it took.
        """
        assert self._disk
        outcomes, closed, stores = {}, {}, self.context.state.deliveries_mark
        latest: dict[str, list[Finding]] = {}
        unsent: list[Finding] = []
        updates: dict[str, MetricsUpdate] = {}
        # Ask the store first: it gets steps after our state does, so if it has more, they are not merely newer.
        await (lookup := StoreLookup()).ask(self.stores, list(runs))
        states = await self._disk.call(lambda: self._run_states.read(runs))
        since_yield = 0.0
        for trace in sorted(states, key=lambda trace: states[trace].start):
            if since_yield > _YIELD_AFTER:
                since_yield = 0.0
                await asyncio.sleep(0)
            state = states.pop(trace)
            ended = runs[trace] or any(step.is_root for step in state.steps)
            is_partial = lookup.has_more(trace, state.steps)
            stored = await lookup.read(trace) if is_partial and ended else None
            began = time.thread_time()
            steps = None if is_partial else state.steps
            if stored:
                steps = complete(state.steps, stored, self.context.state.key_mark, self._extraction)
            if steps is None:
                self._partial.add(ended)
            # Steps that a worker got just now may have been read far ahead of the log events that go with them.
            elif not (source.can_replay and ended and self._schedules[source].is_waiting(trace)):
                result = self._evaluate(trace, state, steps, runs[trace], source, lookup)
                ended = result.ended
                is_delivered = state.emitted.delivered and state.emitted.stores == stores  # Another store has none.
                if revisions := result.revisions if is_delivered else result.latest:
                    latest[trace] = result.latest
                    unsent += revisions
                # What this process forgot, it has counted already.
                to_count = Run(state.steps) if stored and not source.can_replay else result.run
                if update := self._tally.growth(state.counted, to_count, result.found, ended):
                    updates[trace] = update
            if ended:
                closed[trace] = state.stamp
            outcomes[trace] = ended, (seconds := time.thread_time() - began)
            since_yield += seconds
        await self._save_lessons()
        if unsent:
            # Saved first, so that a finding sent just before a crash can still be withdrawn after it.
            await self._record({t: EmittedFindings(each, delivered=False) for t, each in latest.items()}, {}, {})
            await self.emit[DataType.TRACES](Batch.of_findings(unsent, source.position_of(latest)))
        if unsent or closed:
            await self._record({t: EmittedFindings(each, stores=stores) for t, each in latest.items()}, closed, updates)
        return outcomes

    def _evaluate(
        self, trace: str, state: RunState, steps: list[Step], is_idle: bool, source: Source, lookup: StoreLookup
    ) -> Evaluation:
        """Evaluate one run, after adding to `state` the stored findings that it must answer for."""
        stored = lookup.findings(trace, steps, self._adopted_types)
        if source.can_replay:
            state.emitted = state.emitted.adopting(each for each in stored if each.revision % 2)  # other workers'
        elif len(steps) > len(state.steps) or lookup.received(trace) > state.received:
            # Only for a run that was forgotten. Otherwise, a finding that we do not know was made upstream.
            state.emitted = state.emitted.adopting(stored)
        if is_too_long(steps):
            self._too_long.add(trace)
        earlier, now = state.emitted.findings, time.time_ns()
        return evaluate(
            self._detector_set, trace, steps, earlier, is_idle=is_idle, now_ns=now, by_worker=source.can_replay
        )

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
                while await self._disk.call(lambda: self._run_states.expire(self.settings.late_window, self._is_held)):
                    pass

    def _is_held(self, trace: str) -> bool:
        return any(not source.ended and trace in source for source in list(self._schedules))
