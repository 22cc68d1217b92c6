"""Forwards a replayed program's call to the real model, with the user's key."""

from collections.abc import Mapping

from aiohttp import ClientError, ClientSession, web
from yarl import URL

from capybara_collector.debugger.replay.api import Api
from capybara_collector.debugger.replay.providers import PROVIDERS, with_real_key
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.outbound import proxy_for

_ORIGINAL_URL = "x-capybara-url"  # of a call whose base URL is set in code
_HOP_HEADERS = {"host", "connection", "content-length", "accept-encoding", "content-encoding", "transfer-encoding"}


class LiveModel:
    """Sends requests to the real model providers that the user's environment names."""

    def __init__(self, client: ClientSession, environment: Mapping[str, str]) -> None:
        self._client, self._environment = client, environment

    async def forward(self, request: web.Request, body: bytes, api: Api | None = None) -> web.Response:
        """Send `body` where the request was meant to go. Raises CapybaraError if no model answers."""
        provider = PROVIDERS.get(request.match_info["provider"])
        advice = provider.advice if provider else "set the variable that the program takes its key from"
        address = api.whole_reply_url(self._url(request)) if api else self._url(request)
        headers = {key.lower(): value for key, value in request.headers.items()}
        headers = {key: value for key, value in headers.items() if key not in (*_HOP_HEADERS, _ORIGINAL_URL)}
        if provider and "authorization" not in headers:  # A program may leave the key to the replay.
            headers = provider.stand_in_header | headers
        try:
            url = URL(address)
            async with self._client.request(
                request.method,
                url.with_query(self._with_real_keys(url.query)),
                data=body,
                headers=self._with_real_keys(headers),
                proxy=proxy_for(url),
                allow_redirects=False,
            ) as live:
                retry = {key: value for key, value in live.headers.items() if "retry" in key.lower()}
                content = await live.read()
        except (ClientError, TimeoutError, ValueError) as error:
            place = provider.url_variables[0] if provider else "the program's base URL"
            raise CapybaraError(f"cannot reach the live model ({type(error).__name__}); check {place}") from None
        if live.status in (401, 403):
            raise CapybaraError(f"the live model refused the key (HTTP {live.status}): {advice}")
        return web.Response(body=content, status=live.status, content_type=live.content_type, headers=retry)

    def _url(self, request: web.Request) -> str:
        name, path = request.match_info["provider"], f"/{request.match_info['path']}"
        if name == "rerouted":
            return request.headers.get(_ORIGINAL_URL, "")
        if name not in PROVIDERS:
            raise CapybaraError(f"a replay cannot serve {name.title()}'s API, or pass it on")
        if not (url := PROVIDERS[name].url(self._environment)):
            raise CapybaraError(f"this call needs the real model: {PROVIDERS[name].advice}")
        if name == "anthropic":
            url = url.removesuffix("/v1") + "/v1"
        path = path.removeprefix("/v1") if name in ("openai", "anthropic") else path
        query = request.rel_url.raw_query_string
        return f"{url}{path}?{query}" if query else url + path

    def _with_real_keys(self, values: Mapping[str, str]) -> dict[str, str]:
        real = {name: with_real_key(value, self._environment) for name, value in values.items()}
        return {name: value for name, value in real.items() if value is not None}
