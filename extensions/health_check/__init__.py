"""The `health_check` extension."""

import time
from datetime import UTC, datetime
from typing import Literal

from aiohttp import web

from capybara_collector.pipeline.component import Context, Extension
from capybara_collector.pipeline.network.headers import Headers, revealed
from capybara_collector.pipeline.network.listening import Endpoint, HttpServer, UrlPath
from capybara_collector.pipeline.network.tls import ServerTls
from capybara_collector.pipeline.settings import Settings


class ResponseBody(Settings):
    healthy: str = ""
    """The body of a 200."""
    unhealthy: str = ""
    """The body of a 503."""


class PipelineCheck(Settings):
    enabled: Literal[False] = False
    """Must be false. Alert on metrics instead."""
    interval: str = "5m"
    """Has no effect."""
    exporter_failure_threshold: int = 5
    """Has no effect."""


class HealthSettings(Settings):
    endpoint: Endpoint = "127.0.0.1:13133"
    """Where to listen. A Kubernetes probe needs the pod's address, or `0.0.0.0`."""
    path: UrlPath = "/"
    """The URL path of the check. A path that ends in `/` also matches everything below it."""
    tls: ServerTls | None = None
    """Serves HTTPS."""
    response_body: ResponseBody | None = None
    """Custom bodies, in place of the default JSON with `status`, `upSince` and `uptime`."""
    response_headers: Headers = {}  # noqa: RUF012
    """Headers added to each response."""
    check_collector_pipeline: PipelineCheck | None = None
    """Accepted so that older Collector files, which list it as disabled, still load."""


class HealthCheck(Extension[HealthSettings]):
    """Answers 200 over HTTP while the pipelines take data, and 503 while they start or drain."""

    settings_type = HealthSettings

    def __init__(self, settings: HealthSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._ready_since: float | None = None

    async def start(self) -> None:
        self._server = HttpServer(self._handle, self.log)
        tls = self.settings.tls.context() if self.settings.tls else None
        self.address = await self._server.listen("health checks", self.settings.endpoint, "endpoint", tls)
        self.log.info("listening for health checks on %s", self.address)

    def set_ready(self, ready: bool) -> None:
        self._ready_since = time.time() if ready else None

    async def stop(self) -> None:
        await self._server.stop()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        path, since = self.settings.path, self._ready_since
        # As in the Collector, a path that ends in a slash stands for all below it.
        if not (request.path == path or (path.endswith("/") and request.path.startswith(path))):
            return web.Response(status=404)
        if body := self.settings.response_body:
            response = web.Response(text=body.unhealthy if since is None else body.healthy)
        elif since is None:
            response = web.json_response({"status": "Server not available"})
        else:
            began, uptime = datetime.fromtimestamp(since, UTC).isoformat(), f"{time.time() - since:.3f}s"
            response = web.json_response({"status": "Server available", "upSince": began, "uptime": uptime})
        response.set_status(503 if since is None else 200)
        response.headers.update(revealed(self.settings.response_headers))
        return response
