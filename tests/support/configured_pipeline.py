"""Runs a configuration file in this process, and talks to it over real sockets."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import yaml
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.codec import PROTOBUF
from capybara_collector.pipeline.config import check, read
from capybara_collector.pipeline.engine import Engine
from tests.support.otlp import EPOCH
from tests.support.process import free_ports

ANY_PORT = {"endpoint": "127.0.0.1:0"}
QUICK_RETRY = {"retry_on_failure": {"initial_interval": "10ms", "max_interval": "20ms"}}


def config(exporters=None, processors=None, extensions=None, protocols=None, signals=DataType, **service):
    """A configuration whose pipelines lead from an `otlp` receiver through all processors to all exporters."""
    exporters, processors, extensions = exporters or {"nop": None}, processors or {}, extensions or {}
    pipeline = {"receivers": ["otlp"], "processors": list(processors), "exporters": list(exporters)}
    return {
        "receivers": {"otlp": {"protocols": protocols or {"http": ANY_PORT}}},
        "processors": processors,
        "exporters": exporters,
        "extensions": extensions,
        "service": {"extensions": list(extensions), "pipelines": {str(each): pipeline for each in signals}} | service,
    }


def checked(folder, data):
    folder.mkdir(exist_ok=True)
    (path := folder / "c.yaml").write_text(data if isinstance(data, str) else yaml.safe_dump(data, sort_keys=False))
    return check(read(path), folder / "capybara.db")


def with_metrics(data):
    reader = {"pull": {"exporter": {"prometheus": {"host": "127.0.0.1", "port": free_ports(1)[0]}}}}
    data["service"]["telemetry"] = {"metrics": {"readers": [reader]}}
    return data


class Running:
    def __init__(self, plan, engine, session):
        self.plan, self.engine, self.session = plan, engine, session
        self.addresses = engine.receivers["otlp"].addresses

    async def post(self, request, headers=None, method="POST", scheme="http", **options):
        data_type = request.DESCRIPTOR.fields[0].name.removeprefix("resource_").replace("spans", "traces")
        url = f"{scheme}://{self.addresses['http']}/v1/{data_type}"
        headers = {"Content-Type": PROTOBUF} | (headers or {})
        async with self.session.request(method, url, data=request.SerializeToString(), headers=headers, **options) as r:
            await r.read()
            return r

    async def scrape(self):
        """A function from a name and some labels to the sum of the series that match, or None if none does."""
        async with self.session.get(f"http://{self.plan.telemetry.metrics.scrapes[0].endpoint}/metrics") as response:
            samples = [s for family in text_string_to_metric_families(await response.text()) for s in family.samples]

        def value(name, **labels):
            found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
            return sum(found) if found else None

        return value


@asynccontextmanager
async def running(folder, data):
    plan = checked(folder, data).plan
    async with Engine(plan) as engine, aiohttp.ClientSession() as session:
        yield Running(plan, engine, session)


def in_loop(test):
    """Lets a test be a coroutine."""

    def run(**arguments):
        asyncio.run(asyncio.wait_for(test(**arguments), 60))

    run.__wrapped__, run.__name__, run.__doc__ = test, test.__name__, test.__doc__
    return run


def gauges(*sizes):
    """A metrics request, with one gauge of each number of data points."""
    request = ExportMetricsServiceRequest()
    scope = request.resource_metrics.add().scope_metrics.add()
    for position, size in enumerate(sizes):
        points = [{"as_int": n, "time_unix_nano": EPOCH + n} for n in range(size)]
        scope.metrics.add(name=f"gauge{position}", gauge={"data_points": points})
    return request
