"""The default pipeline's processors and store, lent to a command that brings its own finite input."""

import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import msgspec

from ..analysis.memory import Memory
from ..analysis.panel import Panel
from ..pipeline.batch import Batch, Consumer, DataType
from ..pipeline.component import Receiver
from ..pipeline.engine import Engine
from ..pipeline.errors import CapybaraError
from ..pipeline.model import Finding
from ..pipeline.plan import ComponentPlan, PipelinePlan, Plan
from ..pipeline.settings import Settings
from ..pipeline.state import State
from ..processors.detect.lessons import LessonFile
from ..processors.detect.settings import DetectSettings
from ..store.earlier import keys_up_to, last_run_key
from ..store.reader import Reader, read_store
from ..store.writer import Delivery, Writer
from .configuration import load
from .options import Options

_INLET = ComponentPlan("inlet", Receiver, Settings())


class Inlet:
    """Takes batches. Those of a data type that no store takes are dropped."""

    def __init__(self, consumers: Mapping[DataType, Consumer], stores: list[Path]) -> None:
        self._consumers = consumers
        self.stores = stores
        self.traces: set[str] = set()

    async def __call__(self, batch: Batch) -> None:
        if batch.data_type is not DataType.METRICS:
            self.traces.update(map(bytes.hex, {item.trace_id for _, _, items in batch.scopes() for item in items}))
        if consume := self._consumers.get(batch.data_type):
            await consume(batch)


@asynccontextmanager
async def borrowed(options: Options, config: str | None = None) -> AsyncIterator[Inlet]:
    """Leaving the block judges every run.

    It opens no port, tails nothing, forwards nothing, and keeps its state apart from a running pipeline's.
    """
    plan = load(config, options).plan
    pipelines = tuple(pipeline for pipeline in map(_storing, plan.pipelines) if pipeline.exporters)
    if not pipelines:
        raise CapybaraError(f"the configuration {config} has no store: add the sqlite exporter to a pipeline")
    with tempfile.TemporaryDirectory(prefix="capybara-") as folder:
        state = State(Path(folder), key_dir=plan.state_dir)
        async with Engine(Plan(pipelines, state.root), state, drain_seconds=None) as engine:
            earlier = {store: last_run_key(store) for store in state.store_ids}
            yield (inlet := Inlet(engine.receivers[_INLET.id].consumers, list(earlier)))
    for store, settings in _judged_stores(pipelines):
        if earlier.get(store) and (runs := keys_up_to(store, earlier[store], inlet.traces)):
            with closing(LessonFile(plan.state_dir, state.stores_mark)) as lessons:
                _judge_whole(store, runs, settings, Memory(lessons.load))


def _storing(pipeline: PipelinePlan) -> PipelinePlan:
    stores = tuple(exporter for exporter in pipeline.exporters if exporter.settings.store_path())
    return replace(pipeline, receivers=(_INLET,), exporters=stores)


def _judged_stores(pipelines: tuple[PipelinePlan, ...]) -> Iterator[tuple[Path, DetectSettings]]:
    for pipeline in pipelines:
        for processor in pipeline.processors if pipeline.data_type is DataType.TRACES else ():
            if isinstance(processor.settings, DetectSettings):
                paths = (exporter.settings.store_path() for exporter in pipeline.exporters)
                yield from ((path.resolve(), processor.settings) for path in paths if path)


def _judge_whole(store: Path, runs: dict[str, int], settings: DetectSettings, memory: Memory) -> None:
    """`detect` knew only this input. Of a run that it adds to, only the store knows every span and finding."""
    panel = Panel(settings.detectors, memory)
    types = {name for name, detector in settings.detectors if detector.enabled}
    with read_store(store) as reader:
        news = [finding for trace, key in runs.items() for finding in _corrections(reader, trace, key, panel, types)]
    if not news:
        return
    revision = time.time_ns() // 1000
    try:
        with closing(Writer(store)) as writer:
            writer.write([Delivery("detect", [], [msgspec.structs.replace(f, revision=revision) for f in news])])
    except sqlite3.Error as error:
        raise CapybaraError(f"cannot write to the store {store}: {error}") from error


def _corrections(reader: Reader, trace: str, key: int, panel: Panel, types: set[str]) -> Iterator[Finding]:
    found = {finding.id: finding for finding in panel.judge(trace, reader.load(key).run, ended=True)}
    yield from found.values()
    for row in reader.findings(key):
        if row.type in types and row.id not in found:
            said = Finding(trace, row.span_id, row.type, row.severity, row.summary, row.time_ns)
            yield msgspec.structs.replace(said, service=row.service, tool=row.tool, rule=row.rule, withdrawn=True)
