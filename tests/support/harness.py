"""Runs real components in the real engine, in this process."""

import asyncio

from capybara_collector.pipeline.batch import REQUEST_TYPES, Batch, DataType
from capybara_collector.pipeline.component import Exporter, Receiver
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.engine import Engine
from capybara_collector.pipeline.plan import ComponentPlan, PipelinePlan, Plan
from capybara_collector.pipeline.settings import Settings


class Source(Receiver):
    async def send(self, request):
        data_type = next(kind for kind, cls in REQUEST_TYPES.items() if isinstance(request, cls))
        await self.consumers[data_type](Batch(data_type, request, "otlp"))


class Sink(Exporter):
    """An exporter that records each batch, or raises `error` if that is set."""

    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.batches = []
        self.error = None

    async def export(self, batch):
        if self.error:
            raise self.error
        self.batches.append(batch)

    @property
    def views(self):
        return [view for batch in self.batches for view in batch.views]

    @property
    def findings(self):
        """The last revision of each finding, without those that were withdrawn."""
        sent = sorted((f for batch in self.batches for f in batch.findings), key=lambda f: f.revision)
        return [finding for finding in {f.id: f for f in sent}.values() if not finding.withdrawn]


SOURCE = ComponentPlan("source", Source, Settings())
SINK = ComponentPlan("sink", Sink, Settings())


def component(group, id, settings=None):
    cls = installed(group)[id.partition("/")[0]].load()
    return ComponentPlan(id, cls, cls.settings_type.model_validate(settings or {}))


def engine(folder, processors=None, exporters=None):
    """An engine from `source` to `sink` and `exporters`. Both arguments map ids to settings, in order."""
    steps = [component("processors", *each) for each in (processors or {}).items()]
    ends = [SINK, *(component("exporters", *each) for each in (exporters or {}).items())]

    def pipeline(kind):
        fitting = (tuple(c for c in group if kind in c.type.data_types) for group in (steps, ends))
        return PipelinePlan(kind, "", (SOURCE,), *fitting)

    return Engine(Plan(tuple(map(pipeline, DataType)), folder / "state"))


def pass_through(folder, requests, processors=None, exporters=None):
    """Send the requests in order, drain, and return the sink."""

    async def main():
        async with engine(folder, processors, exporters) as running:
            for request in requests:
                await running.receivers["source"].send(request)
        return running.exporters["sink"]

    return asyncio.run(main())
