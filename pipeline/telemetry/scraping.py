"""Serves the process's metrics to Prometheus."""

import asyncio
import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import CollectorRegistry

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.listening import HttpServer
from capybara_collector.pipeline.telemetry import process_usage
from capybara_collector.pipeline.telemetry.metrics import Meter
from capybara_collector.pipeline.telemetry.settings import Scrape, Telemetry

_REFRESH_SECONDS = 1.0

log = logging.getLogger("capybara.metrics")


class MetricsServer:
    """Serves `/metrics` at each configured address, and adds the process's own gauges."""

    def __init__(self, telemetry: Telemetry, meter: Meter) -> None:
        self._meter = meter
        self._servers = [(s, HttpServer(partial(self._handle, s), log)) for s in telemetry.metrics.scrapes]
        began = time.monotonic()
        meter.gauge("otelcol_process_uptime", "Seconds since the start.", lambda: time.monotonic() - began)
        meter.gauge("otelcol_process_cpu_seconds", "CPU time used.", process_usage.cpu_seconds)
        meter.gauge("otelcol_process_memory_rss", "Resident memory, in bytes.", process_usage.resident_bytes)
        resource = {re.sub(r"^\d|\W", "_", key, flags=re.ASCII): v for key, v in telemetry.attributes.items()}
        meter.of(**{"service_name": "capybara"} | resource).gauge("target_info", "This process.", lambda: 1)

    async def start(self) -> None:
        for scrape, server in self._servers:
            address = await server.listen("Prometheus", scrape.endpoint, "address in service.telemetry.metrics")
            log.info("serving metrics on http://%s/metrics", address)

    async def stop(self) -> None:
        for _, server in self._servers:
            await server.stop()

    async def _handle(self, scrape: Scrape, request: web.BaseRequest) -> web.Response:
        if request.path != "/metrics":
            return web.Response(status=404, text="try /metrics\n")
        # A stalled disk leaves some gauges stale, just when the rest are needed.
        with suppress(TimeoutError, CapybaraError):
            async with asyncio.timeout(_REFRESH_SECONDS):
                for refresh in self._meter.refreshers:
                    await refresh()
        body = generate_latest(_Snapshot(self._meter, scrape.type_suffix))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


class _Snapshot(CollectorRegistry):
    def __init__(self, meter: Meter, type_suffix: bool) -> None:
        super().__init__()
        self._meter = meter
        self._type_suffix = type_suffix

    def collect(self) -> Iterator[Metric]:
        for name, family in sorted(self._meter.families.items()):
            # The library adds `_total` to every counter, so one that keeps the Collector's bare name has no type.
            bare = family.kind == "counter" and not self._type_suffix and name.startswith("otelcol_")
            metric = Metric(name, family.description, "unknown" if bare else family.kind)
            for labels, value in family.samples():
                metric.add_sample(f"{name}_total" if metric.type == "counter" else name, labels, value)
            yield metric
