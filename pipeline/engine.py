"""Runs a plan: builds and wires its components, starts exporters first, and drains receivers first."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from typing import Any, TypeVar, cast

from capybara_collector.pipeline import runtime
from capybara_collector.pipeline.batch import Consumer, DataType
from capybara_collector.pipeline.component import Component, Context, Exporter, Extension, Processor, Receiver, Redactor
from capybara_collector.pipeline.erasure.eraser import Eraser
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.flow import chain, from_processor, from_receiver
from capybara_collector.pipeline.plan import ComponentPlan, PipelinePlan, Plan, storage_dirs
from capybara_collector.pipeline.sending.backlog_redaction import BacklogRedaction
from capybara_collector.pipeline.sending.exporter import QueuedExporter
from capybara_collector.pipeline.sending.orphaned_queues import warn_of_orphaned_queues
from capybara_collector.pipeline.storage.state import State, check_version, restore_all
from capybara_collector.pipeline.subprocesses import worker
from capybara_collector.pipeline.telemetry.metrics import Meter

C = TypeVar("C", bound=Component[Any])

DRAIN_SECONDS = 10.0

_STOP_SECONDS = 5.0  # for the processes that write stores, after the drain
_RESTORE_SECONDS = 0.5
_OWN_TASKS = "engine"
_ERASER = "erasure"

log = logging.getLogger("capybara")


class Engine:
    """Runs the pipelines of a plan.

    Use `async with Engine(plan)`; leaving the block drains and stops every component.
    """

    def __init__(self, plan: Plan, state: State | None = None, drain_seconds: float | None = DRAIN_SECONDS) -> None:
        """Finite input passes `drain_seconds=None`: its last runs are judged however long that takes."""
        self._state = state or State(plan.state_dir)
        self._drain_seconds = drain_seconds
        self._tasks: dict[str, set[asyncio.Task[None]]] = defaultdict(set)
        self._failure: BaseException | None = None
        self._ended = asyncio.Event()
        self._started: list[Component[Any]] = []
        self._queue_dirs = {self._state.root, *storage_dirs(plan.extensions)}
        self._telemetry = plan.telemetry
        self._servers = AsyncExitStack()
        self.meter = Meter(served=bool(plan.telemetry.metrics.scrapes))
        self.extensions: dict[str, Extension[Any]] = {}
        self.receivers: dict[str, Receiver[Any]] = {}
        self.exporters: dict[str, Exporter[Any]] = {}
        self._processors: dict[str, Processor[Any]] = {}
        self._upstream_first: list[Processor[Any]] = []
        self._upstream_chains: dict[Exporter[Any], list[tuple[DataType, list[Processor[Any]]]]] = defaultdict(list)
        spawn = partial(self._spawn, _ERASER)
        self._eraser = Eraser(plan, Context(_ERASER, log.getChild(_ERASER), self._state, _ERASER, spawn))
        self._wire(plan)
        self._eraser.components = [*self._upstream_first, *self.exporters.values()]

    async def __aenter__(self) -> Engine:
        check_version(self._state.key_dir)
        try:
            await self._start(*self.extensions.values(), *self.exporters.values(), *reversed(self._upstream_first))
            await self._start(self._eraser)  # before sending, so that no run erased meanwhile is sent
            await asyncio.gather(*map(self._start_sending, self.exporters.values()))
            await self._start(*self.receivers.values())
            await asyncio.to_thread(self._warn_of_orphaned_queues)
            self._spawn(_OWN_TASKS, _restore_state_periodically())
            await self._serve_metrics()
        except BaseException:
            await self._stop()
            raise
        runtime.tune()
        self._set_ready(ready=True)
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self._set_ready(ready=False)
            async with asyncio.timeout(self._drain_seconds):
                await asyncio.gather(*map(self._drain, self.receivers.values()))
                for processor in self._upstream_first:
                    await self._drain(processor)
                await asyncio.gather(*map(self._drain, self.exporters.values()))
                await self._drain(self._eraser)
                await asyncio.gather(*map(self._drain, self.extensions.values()))
        except TimeoutError:
            log.warning("stopped before all was sent: the rest is kept in %s for the next start", self._state.root)
        finally:
            await self._stop(hurry=self._drain_seconds is not None)
        if self._failure:
            raise self._failure

    async def wait(self) -> None:
        """Return once `end` is called or a component's background task fails."""
        await self._ended.wait()

    def end(self) -> None:
        self._ended.set()

    async def _start(self, *components: Component[Any]) -> None:
        for component in components:
            self._started.append(component)
            try:
                await component.start()
            except OSError as error:
                raise CapybaraError(f"cannot start {component.context.state_name}: {error}") from error

    async def _start_sending(self, exporter: Exporter[Any]) -> None:
        if isinstance(exporter, QueuedExporter):
            await exporter.start_sending(BacklogRedaction(self._upstream_chains[exporter]))

    def _warn_of_orphaned_queues(self) -> None:
        queues = [each.queue for each in self.exporters.values() if isinstance(each, QueuedExporter)]
        warn_of_orphaned_queues(self._queue_dirs, [queue.folder for queue in queues if queue])

    def _set_ready(self, ready: bool) -> None:
        for extension in self.extensions.values():
            extension.set_ready(ready)

    async def _serve_metrics(self) -> None:
        if self.meter.served:
            from capybara_collector.pipeline.telemetry.scraping import MetricsServer  # slow to import

            server = MetricsServer(self._telemetry, self.meter)
            self._servers.push_async_callback(server.stop)
            await server.start()

    async def _drain(self, component: Component[Any]) -> None:
        """Drain one component. A failure is saved, and raised only once the others have drained too."""
        try:
            await component.drain()
        except Exception as error:
            if isinstance(error, RetryableError) and self._drain_seconds is not None:
                log.warning("%s will finish its work at the next start: %s", component.context.id, error)
            else:
                self._failure = self._failure or error

    def _wire(self, plan: Plan) -> None:
        for extension in plan.extensions:
            self._instance(self.extensions, "extension", extension)
        heads: dict[str, dict[DataType, list[Consumer]]] = defaultdict(lambda: defaultdict(list))
        # Traces first: where pipelines order shared processors differently, the one that findings leave by decides.
        pipelines = sorted(plan.pipelines, key=lambda p: p.data_type is not DataType.TRACES)
        for pipeline in pipelines:
            head = self._wire_pipeline(pipeline)
            for planned in pipeline.receivers:
                self._instance(self.receivers, "receiver", planned)
                heads[planned.id][pipeline.data_type].append(head)
        for id, exporter in self.exporters.items():
            exporter.peers = [self.exporters[peer] for peer in plan.peers_of(id)]
        for name, receiver in self.receivers.items():
            receiver.consumers = {
                kind: self._eraser.guard(from_receiver(receiver, kind, each)) for kind, each in heads[name].items()
            }
        for name in {pipeline.name for pipeline in plan.pipelines}:
            self._share_redactors([self._chain_of(p) for p in plan.pipelines if p.name == name])
        self._upstream_first = _topological_order(map(self._chain_of, pipelines))

    def _wire_pipeline(self, pipeline: PipelinePlan) -> Consumer:
        kind = pipeline.data_type
        exporters = [self._instance(self.exporters, "exporter", planned) for planned in pipeline.exporters]
        processors = self._chain_of(pipeline)
        batch_settings = [processor.batching for processor in processors if processor.batching]
        for exporter in exporters:
            self._upstream_chains[exporter].append((kind, processors))
            exporter.redaction |= pipeline.redaction
            exporter.batching = {**exporter.batching, kind: (*exporter.batching.get(kind, ()), *batch_settings)}
        for position, processor in enumerate(processors, 1):
            rest = from_processor(processor, kind, chain(kind, processors[position:], exporters))
            processor.emit = {**getattr(processor, "emit", {}), kind: rest}
            if kind is DataType.TRACES:
                processor.stores = [reader for exporter in exporters if (reader := exporter.run_reader)]
        return chain(kind, processors, exporters)

    def _chain_of(self, pipeline: PipelinePlan) -> list[Processor[Any]]:
        return [self._instance(self._processors, "processor", p, pipeline.name) for p in pipeline.processors]

    @staticmethod
    def _share_redactors(chains: list[list[Processor[Any]]]) -> None:
        """Tell each processor which redactors share its pipeline name, and which of them its input has not passed."""
        processors = list(dict.fromkeys(processor for each in chains for processor in each))
        redactors = [processor for processor in processors if processor.redacts]
        for processor in processors:
            before = [each[: each.index(processor)] for each in chains if processor in each]
            unpassed = [redactor for redactor in redactors if any(redactor not in each for each in before)]
            processor.redactors = cast(tuple[Redactor, ...], tuple(redactors))
            processor.redactors_after = cast(tuple[Redactor, ...], tuple(unpassed))

    def _instance(self, built: dict[str, C], role: str, planned: ComponentPlan[C], pipeline: str = "") -> C:
        key = f"{planned.id}@{pipeline}" if pipeline else planned.id
        if key not in built:
            name = f"{role}.{key}"
            spawn, meter = partial(self._spawn, name), self.meter.of(**{role: planned.id})
            meter = meter.of(pipeline=pipeline) if pipeline else meter
            context = Context(planned.id, log.getChild(name), self._state, name, spawn, meter, self.extensions)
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

    async def _stop(self, hurry: bool = True) -> None:
        with worker.deadline(_STOP_SECONDS) if hurry else nullcontext():
            await self._stop_components()

    async def _stop_components(self) -> None:
        await self._servers.aclose()
        await self._cancel(_OWN_TASKS)
        while self._started:
            component = self._started.pop()
            await self._cancel(component.context.state_name)
            try:
                await component.stop()
            except Exception as error:
                self._failure = self._failure or error
        self._state.close()

    async def _cancel(self, owner: str) -> None:
        tasks = list(self._tasks[owner])
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _restore_state_periodically() -> None:
    """Write back deleted state files that are idle, which a crash would otherwise lose. A write restores its own."""
    while True:
        await asyncio.sleep(_RESTORE_SECONDS)
        await asyncio.to_thread(restore_all)


def _topological_order(chains: Iterable[list[Processor[Any]]]) -> list[Processor[Any]]:
    """Merge chains into one order, in which each processor comes before those that it feeds."""
    order: list[Processor[Any]] = []
    for processors in chains:
        for position, processor in enumerate(processors):
            if processor not in order:
                fed = [order.index(later) for later in processors[position:] if later in order]
                order.insert(min(fed, default=len(order)), processor)
    return order
