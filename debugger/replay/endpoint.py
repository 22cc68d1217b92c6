"""The replay server: a local HTTP server that answers a replayed program's model clients and SDK."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout, web
from yarl import URL

from capybara_collector.debugger.recording import Failure, Part
from capybara_collector.debugger.replay.anthropic_messages import AnthropicMessages
from capybara_collector.debugger.replay.api import Api, Json
from capybara_collector.debugger.replay.openai_chat import OpenAIChat
from capybara_collector.debugger.replay.openai_responses import OpenAIResponses
from capybara_collector.debugger.replay.player import Player, Stop, StoppedError
from capybara_collector.debugger.replay.providers import PROVIDERS, STAND_IN_KEY, redirection
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.jsontext import dumps, structure
from capybara_collector.pipeline.network.outbound import proxy_for

# Reads an API's messages as `normalise` read the recorded ones.
MessageReader = Callable[[list[Any]], list[Part]]

_MAX_REQUEST = 256 << 20
_LIVE_TIMEOUT = ClientTimeout(total=900, sock_connect=30)
_HOP_HEADERS = {
    "host",
    "connection",
    "content-length",
    "accept-encoding",
    "content-encoding",
    "transfer-encoding",
}
_HTTP_ERROR = re.compile(r"\b[45]\d\d\b")


@asynccontextmanager
async def serving(player: Player, read: MessageReader, environment: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
    """Start the server, and yield the environment variables that point a program at it.

    `environment` says where live model calls go.
    """
    root = f"/{secrets.token_urlsafe(24)}"  # Other users of the machine can reach the port.
    async with ClientSession(timeout=_LIVE_TIMEOUT) as client:
        endpoint = _Endpoint(player, read, environment, client)
        app = web.Application(client_max_size=_MAX_REQUEST)
        app.router.add_post(f"{root}/hello", endpoint.hello)
        app.router.add_post(f"{root}/tool", endpoint.tool)
        app.router.add_route("*", f"{root}/{{provider:{'|'.join(PROVIDERS)}}}/{{path:.*}}", endpoint.model)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield redirection(f"http://127.0.0.1:{runner.addresses[0][1]}{root}", environment)
        finally:
            await runner.cleanup()


class _Endpoint:
    def __init__(
        self, player: Player, read: MessageReader, environment: Mapping[str, str], client: ClientSession
    ) -> None:
        self._player, self._read, self._environment, self._client = player, read, environment, client
        self._apis = (OpenAIChat(), OpenAIResponses(), AnthropicMessages())

    async def hello(self, _: web.Request) -> web.Response:
        return _json({})

    async def tool(self, request: web.Request) -> web.Response:
        call = await _object(request)
        try:
            outcome = self._player.outcome_of(str(call.get("tool")), dumps(call.get("arguments", {})))
        except StoppedError as stop:
            return _json({"action": "stop", "message": str(stop)})
        if outcome is None:
            return _json({"action": "run"})
        manner = dict.fromkeys(self._player.served[-1].manners, True)
        if isinstance(outcome, Failure):
            return _json({"action": "raise", "type": outcome.type, "message": outcome.message, **manner})
        return _json({"action": "return", "output": outcome, **manner})

    async def model(self, request: web.Request) -> web.Response:
        provider, path = request.match_info["provider"], f"/{request.match_info['path']}".removeprefix("/v1")
        api = next((api for api in self._apis if (api.provider, api.path) == (provider, path)), None)
        try:
            self._player.check_running()
            if api and request.method == "POST":
                return await self._answer_model_call(api, request)
            if self._player.is_live:
                return await self._forward(request, path, await request.read())
            if request.method != "POST":
                return _error(404, "a replay serves model calls only")
            reason = f"the program called {path}, which a replay cannot serve; --live-model passes it on"
            raise self._player.halt(Stop(reason))
        except StoppedError as stop:
            return _error(400, str(stop))

    async def _answer_model_call(self, api: Api, request: web.Request) -> web.Response:
        body = api.expand_references(await _object(request))
        turn = self._player.turn_for(self._read(api.messages(body)))
        if turn and turn.failure:
            status = _HTTP_ERROR.search(turn.failure.message)
            return _error(int(status[0]) if status else 500, turn.failure.message)
        if turn:
            response = api.response(body, turn)
        else:
            live = await self._forward(request, api.path, dumps(self._for_real_model(api, body)).encode())
            if live.status != 200:
                return live
            response = structure(live.text or "")
            if not isinstance(response, dict):
                raise self._player.halt(Stop("the live model's reply is not a JSON object", is_error=True))
            self._player.check_live_reply(self._read(api.reply(response)))
        if not body.get("stream"):
            return _json(response)
        events = (
            (f"event: {name}\n" if name else "") + f"data: {data if isinstance(data, str) else dumps(data)}\n\n"
            for name, data in api.events(body, response)
        )
        return web.Response(text="".join(events), content_type="text/event-stream")

    def _for_real_model(self, api: Api, body: Json) -> Json:
        holders = api.results(body)
        results = [result for holder in holders for result in self._read([holder])[:1]]
        for holder, text in zip(holders, self._player.replacements(results), strict=True):
            if text is not None:
                api.set_result(holder, text)
        # Never as a stream: the whole reply is checked before the program sees any of it.
        return {key: value for key, value in api.for_real_model(body).items() if not key.startswith("stream")}

    async def _forward(self, request: web.Request, path: str, body: bytes) -> web.Response:
        name = request.match_info["provider"]
        provider = PROVIDERS[name]
        if not (url := provider.url(self._environment)):
            raise self._player.halt(Stop(f"this call needs the real model: {provider.advice}", is_error=True))
        if name == "anthropic" and not url.endswith("/v1"):
            url += "/v1"
        headers = {key.lower(): value for key, value in request.headers.items() if STAND_IN_KEY not in value}
        headers = {key: value for key, value in headers.items() if key not in _HOP_HEADERS}
        try:
            async with self._client.request(
                request.method,
                url + path,
                params=request.query,
                data=body,
                headers=provider.credentials(self._environment) | headers,
                proxy=proxy_for(URL(url)),
                allow_redirects=False,
            ) as live:
                advice = {key: value for key, value in live.headers.items() if "retry" in key.lower()}
                content = await live.read()
        except CapybaraError as error:
            raise self._player.halt(Stop(str(error), is_error=True)) from None
        except (ClientError, TimeoutError, ValueError) as error:
            reason = f"cannot reach the live model ({type(error).__name__}); check {provider.url_variables[0]}"
            raise self._player.halt(Stop(reason, is_error=True)) from None
        if live.status in (401, 403):
            reason = f"the live model refused the key (HTTP {live.status}): {provider.advice}"
            raise self._player.halt(Stop(reason, is_error=True))
        return web.Response(body=content, status=live.status, content_type=live.content_type, headers=advice)


async def _object(request: web.Request) -> Json:
    body = structure((await request.read()).decode(errors="replace"))
    if not isinstance(body, dict):
        raise web.HTTPBadRequest(text="the body must be a JSON object")
    return body


def _json(value: Json, status: int = 200) -> web.Response:
    # The official clients obey this header. Asking again would get the same answer, or take the next turn's.
    headers = {"x-should-retry": "false"}
    return web.Response(text=dumps(value), status=status, content_type="application/json", headers=headers)


def _error(status: int, message: str) -> web.Response:
    return _json({"type": "error", "error": {"type": "capybara_replay", "message": message}}, status)
