"""Runs a plan: builds its components, wires them, starts them from the back and drains them from the front."""

from __future__ import annotations

import asyncio
import logging
import traceback
from collections import defaultdict
from collections.abc import Coroutine
from typing import Any, TypeVar, cast

from . import runtime
from .batch import Batch, Consumer, DataType
from .component import Censor, Component, Context, Exporter, Processor, Receiver
from .errors import CapybaraError, RetryableError
from .flow import chain, fan_out
from .plan import ComponentPlan, PipelinePlan, Plan
from .state import State

C = TypeVar("C", bound=Component[Any])

DRAIN_SECONDS = 10.0

log = logging.getLogger("capybara")


class Engine:
    """Use as `async with Engine(plan) as engine`. Leaving the block drains and stops every component."""

    def __init__(self, plan: Plan, state: State | None = None, drain_seconds: float | None = DRAIN_SECONDS) -> None:
        """Finite input passes `drain_seconds=None`: its last runs are judged however long that takes."""
        self._state = state or State(plan.state_dir)
        self._drain_seconds = drain_seconds
        self._tasks: dict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._failure: BaseException | None = None
        self._ended = asyncio.Event()
        self._started: list[Component[Any]] = []
        self.receivers: dict[str, Receiver[Any]] = {}
        self.exporters: dict[str, Exporter[Any]] = {}
        self._processors: dict[str, Processor[Any]] = {}
        self._wire(plan)

    async def __aenter__(self) -> Engine:
        try:
            for component in (
                *self.exporters.values(),
                *reversed(self._processors.values()),
                *self.receivers.values(),
            ):
                self._started.append(component)
                await _start(component)
        except BaseException:
            await self._stop()
            raise
        runtime.tune()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            async with asyncio.timeout(self._drain_seconds):
                await asyncio.gather(*(receiver.drain() for receiver in self.receivers.values()))
                for processor in self._processors.values():
                    await self._drain(processor)
                await asyncio.gather(*(exporter.drain() for exporter in self.exporters.values()))
        except TimeoutError:
            log.warning("stopped before all was sent: the rest is kept in %s for the next start", self._state.root)
        finally:
            await self._stop()
        if self._failure:
            raise self._failure

    async def wait(self) -> None:
        """Return once `end` is called or a component's background task fails."""
        await self._ended.wait()

    def end(self) -> None:
        self._ended.set()

    async def _drain(self, processor: Processor[Any]) -> None:
        try:
            await processor.drain()
        except RetryableError as error:
            if self._drain_seconds is None:
                raise
            log.warning("%s will finish its work at the next start: %s", processor.context.id, error)

    def _wire(self, plan: Plan) -> None:
        heads: dict[str, dict[DataType, list[Consumer]]] = defaultdict(lambda: defaultdict(list))
        # Traces first: shared processors start and drain in the order of the pipeline that findings leave by.
        for pipeline in sorted(plan.pipelines, key=lambda p: p.data_type is not DataType.TRACES):
            head = self._wire_pipeline(pipeline)
            for planned in pipeline.receivers:
                self._instance(self.receivers, "receiver", planned)
                heads[planned.id][pipeline.data_type].append(head)
        for name, receiver in self.receivers.items():
            receiver.consumers = {kind: _guarded(fan_out(each)) for kind, each in heads[name].items()}
        for name in {pipeline.name for pipeline in plan.pipelines}:
            self._share_censors([self._chain_of(p) for p in plan.pipelines if p.name == name])

    def _wire_pipeline(self, pipeline: PipelinePlan) -> Consumer:
        exporters = [self._instance(self.exporters, "exporter", planned) for planned in pipeline.exporters]
        processors = self._chain_of(pipeline)
        for position, processor in enumerate(processors, 1):
            rest = _guarded(chain(processors[position:], exporters))
            processor.emit = {**getattr(processor, "emit", {}), pipeline.data_type: rest}
        return chain(processors, exporters)

    def _chain_of(self, pipeline: PipelinePlan) -> list[Processor[Any]]:
        return [self._instance(self._processors, "processor", p, pipeline.name) for p in pipeline.processors]

    @staticmethod
    def _share_censors(chains: list[list[Processor[Any]]]) -> None:
        processors = list(dict.fromkeys(processor for each in chains for processor in each))
        redactors = [processor for processor in processors if processor.redacts]
        for processor in processors:
            before = [each[: each.index(processor)] for each in chains if processor in each]
            unpassed = [redactor for redactor in redactors if any(redactor not in each for each in before)]
            processor.censors = cast(tuple[Censor, ...], tuple(redactors))
            processor.censors_after = cast(tuple[Censor, ...], tuple(unpassed))

    def _instance(self, built: dict[str, C], role: str, planned: ComponentPlan[C], pipeline: str = "") -> C:
        key = f"{planned.id}@{pipeline}" if pipeline else planned.id
        if key not in built:
            name = f"{role}.{key}"
            context = Context(planned.id, log.getChild(name), self._state, name, lambda w: self._spawn(name, w))
            built[key] = planned.type(planned.settings, context)
        return built[key]

    def _spawn(self, owner: str, work: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks[owner].discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._failure = self._failure or error
                self.end()

        task = asyncio.create_task(work)
        self._tasks[owner].add(task)
        task.add_done_callback(finished)

    async def _stop(self) -> None:
        while self._started:
            component = self._started.pop()
            tasks = list(self._tasks[component.context.state_name])
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            try:
                await component.stop()
            except Exception as error:
                self._failure = self._failure or error
        self._state.close()


async def _start(component: Component[Any]) -> None:
    try:
        await component.start()
    except OSError as error:
        raise CapybaraError(f"cannot start {component.context.state_name}: {error}") from error


def _guarded(consume: Consumer) -> Consumer:
    """Turn a bug in a component into a refusal, so that nothing is acknowledged and the process carries on."""

    async def guarded(batch: Batch) -> None:
        try:
            await consume(batch)
        except CapybaraError:
            raise
        except Exception as error:
            # The error's own message may quote trace content, so only its type and place are told.
            place = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"internal error: {type(error).__name__} at {place.filename}:{place.lineno}"
            log.error(problem)
            raise RetryableError(problem) from error

    return guarded
