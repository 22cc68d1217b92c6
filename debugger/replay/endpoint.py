"""The replay server: a local HTTP server that answers a replayed program's model clients and SDK."""

import re
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import ClientSession, ClientTimeout, web

from capybara_collector.debugger.provider_replies import Json
from capybara_collector.debugger.recording import Failure, Part
from capybara_collector.debugger.replay import embeddings
from capybara_collector.debugger.replay.anthropic_messages import AnthropicMessages
from capybara_collector.debugger.replay.api import Api
from capybara_collector.debugger.replay.gemini import Gemini
from capybara_collector.debugger.replay.live_model import LiveModel
from capybara_collector.debugger.replay.openai_chat import OpenAIChat
from capybara_collector.debugger.replay.openai_responses import OpenAIResponses
from capybara_collector.debugger.replay.player import Player, Stop, StoppedError
from capybara_collector.debugger.replay.providers import PROVIDERS, redirection
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.jsontext import dumps, structure

# Reads an API's messages as `normalise` read the recorded ones.
MessageReader = Callable[[list[Any]], list[Part]]

_MAX_REQUEST = 256 << 20
_LIVE_TIMEOUT = ClientTimeout(total=900, sock_connect=30)
_ROUTES = "|".join([*PROVIDERS, "bedrock", "rerouted"])
_HTTP_ERROR = re.compile(r"\b[45]\d\d\b")


@asynccontextmanager
async def serving(player: Player, read: MessageReader, environment: Mapping[str, str]) -> AsyncIterator[dict[str, str]]:
    """Start the server, and yield the environment variables that point a program at it.

    `environment` says where live model calls go.
    """
    root = f"/{secrets.token_urlsafe(24)}"  # Other users of the machine can reach the port.
    async with ClientSession(timeout=_LIVE_TIMEOUT) as client:
        endpoint = _Endpoint(player, read, LiveModel(client, environment))
        app = web.Application(client_max_size=_MAX_REQUEST)
        app.router.add_post(f"{root}/hello", endpoint.hello)
        app.router.add_post(f"{root}/tool", endpoint.tool)
        app.router.add_route("*", f"{root}/{{provider:{_ROUTES}}}/{{path:.*}}", endpoint.model)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield redirection(f"http://127.0.0.1:{runner.addresses[0][1]}{root}", environment, player.recording)
        finally:
            await runner.cleanup()


class _Endpoint:
    def __init__(self, player: Player, read: MessageReader, live: LiveModel) -> None:
        self._player, self._read, self._live = player, read, live
        self._apis = (OpenAIChat(), OpenAIResponses(), AnthropicMessages(), Gemini())
        self._embeddings = embeddings.Embeddings(player.recording.embeddings)

    async def hello(self, request: web.Request) -> web.Response:
        if isinstance(tools := (await _object(request)).get("tools"), list):
            self._player.guard.wrapped.update(map(str, tools))
        return _json({})

    async def tool(self, request: web.Request) -> web.Response:
        call = await _object(request)
        call_id = str(call["call_id"] or "") if "call_id" in call else None
        try:
            outcome = self._player.outcome_of(str(call.get("tool")), dumps(call.get("arguments", {})), call_id)
        except StoppedError as stop:
            return _json({"action": "stop", "message": str(stop)})
        if outcome is None:
            return _json({"action": "run"})
        use, edit = self._player.served[-1], self._player.mode.edit
        manner: Json = dict.fromkeys(use.manners, True)
        if call_id is not None and use.told is not None and not (edit and edit.use is use):
            manner["told"] = use.told
        if isinstance(outcome, Failure):
            return _json({"action": "raise", "type": outcome.type, "message": outcome.message, **manner})
        return _json({"action": "return", "output": outcome, **manner})

    async def model(self, request: web.Request) -> web.Response:
        path, is_post = f"/{request.match_info['path']}", request.method == "POST"
        api = next((api for api in self._apis if api.path.search(path) and "/threads/" not in path), None)
        try:
            self._player.check_running()
            if api and is_post:
                return await self._answer_model_call(api, path, request)
            embeds = is_post and embeddings.PATH.search(path)
            if embeds and (response := self._embeddings.response(path, await _object(request))):
                return _json(response)
            if self._player.is_live:
                return await self._live.forward(request, await request.read())
            if not is_post:
                return _error(404, "a replay serves model calls only")
            lack = "for vectors that the trace does not hold" if embeds else "which a replay cannot serve"
            raise self._player.halt(Stop(f"the program called {path}, {lack}; --live-model passes it on"))
        except StoppedError as stop:
            return _error(400, str(stop))
        except CapybaraError as error:
            return _error(400, str(self._player.halt(Stop(str(error), is_error=True))))

    async def _answer_model_call(self, api: Api, path: str, request: web.Request) -> web.Response:
        body = api.expand_references(await _object(request))
        turn = self._player.turn_for(self._read(api.messages(body)))
        if turn and turn.failure:
            status = _HTTP_ERROR.search(turn.failure.message)
            return _error(int(status[0]) if status else 500, turn.failure.message)
        if turn:
            response = api.response(body, turn)
        else:
            live = await self._live.forward(request, dumps(self._for_real_model(api, body)).encode(), api)
            if live.status != 200:
                return live
            response = structure(live.text or "")
            if not isinstance(response, dict):
                raise self._player.halt(Stop("the live model's reply is not a JSON object", is_error=True))
        self._player.check_reply(self._read(api.reply(response)), is_live=not turn)
        if not api.streams(path, body):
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
