"""The HTTP server for `capybara serve`."""

import logging
from ipaddress import ip_address
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from aiohttp import web

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.listening import HttpServer, host_and_port
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.viewer.web import page
from capybara_collector.viewer.web.routes import Api, ApiRequest, RequestError

log = logging.getLogger("capybara.serve")


class WebServer:
    """Serves the web page and its read-only JSON API."""

    def __init__(self, store: Location) -> None:
        self._api = Api(store)
        self._http = HttpServer(self._handle, log)
        self._names = {"localhost"}

    async def start(self, endpoint: str) -> str:
        """Start listening, and return the bound address."""
        self._names.add(host_and_port(endpoint)[0].lower())
        return await self._http.listen("browsers", endpoint, "-addr")

    async def stop(self) -> None:
        await self._http.stop()
        self._api.close()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            if not self._is_ours(request.headers.get("Host", "")):
                raise RequestError(403, "use the name that -addr gave, localhost or an IP address")
            if request.method not in ("GET", "HEAD"):
                raise RequestError(405, "this server only reads")
            if request.path == "/":
                return _response(200, page.served_page(), "text/html")
            if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
                raise RequestError(403, "the API does not answer other sites")
            return _response(200, msgspec.json.encode(await self._answer(request)))
        except (RequestError, CapybaraError) as error:
            status = error.status if isinstance(error, RequestError) else 503
            return _response(status, msgspec.json.encode({"error": str(error)}))

    async def _answer(self, request: web.BaseRequest) -> Any:
        # Split before unquoting: a run's own id may have a slash.
        match [unquote(piece) for piece in request.rel_url.raw_path.strip("/").split("/")]:
            case ["api", *path]:
                return await self._api.answer(ApiRequest(request.method, path, request.query))
        raise RequestError(404, "there is nothing here")

    def _is_ours(self, header: str) -> bool:
        """Check the Host header against DNS rebinding. An IP address is always safe, as no other site can own it."""
        try:
            host = urlsplit(f"//{header}").hostname or ""
            return bool(host) and (host in self._names or bool(ip_address(host)))
        except ValueError:
            return False


def _response(status: int, body: bytes, content_type: str = "application/json") -> web.Response:
    headers = {
        "Allow": "GET, HEAD",
        "Cache-Control": "no-store",
        "Content-Security-Policy": page.policy("'self'") + "; frame-ancestors 'none'",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    return web.Response(status=status, body=body, content_type=content_type, charset="utf-8", headers=headers)
