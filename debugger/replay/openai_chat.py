"""Replay support for OpenAI's Chat Completions API."""

import re
import time
from collections.abc import Iterator
from typing import Any

from capybara_collector.debugger.provider_replies import Json, objects
from capybara_collector.debugger.recording import Part, RecordedCall
from capybara_collector.debugger.replay.api import Api, Event, native_items, new_id, reply_text
from capybara_collector.debugger.replay.openai_items import custom_input

# Also by their other names: OpenLLMetry looks there after a zero, and loses the reply if it finds nothing.
_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens", "input_tokens", "output_tokens")


class OpenAIChat(Api):
    """Reads requests and builds responses and streams in the Chat Completions format."""

    path = re.compile(r"/chat/completions$")

    def messages(self, request: Json) -> list[Any]:
        return objects(request.get("messages"))

    def results(self, request: Json) -> list[Json]:
        return [each for each in self.messages(request) if each.get("role") == "tool"]

    def set_result(self, holder: Json, text: str) -> None:
        holder["content"] = text

    def response(self, request: Json, turn: RecordedCall) -> Json:
        calls = [_call(part, request) for part in turn.reply if part.role == "call" and not part.hosted]
        calls = native_items(turn, "chat") or calls
        message: Json = {"role": "assistant", "content": reply_text(turn, "assistant") or (None if calls else "")}
        if calls:
            message["tool_calls"] = calls
        if thought := reply_text(turn, "thinking"):
            message["reasoning_content"] = thought
        finish = turn.finish if turn.finish in ("length", "content_filter") else "tool_calls" if calls else "stop"
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": turn.model or request.get("model"),
            "choices": [{"index": 0, "message": message, "finish_reason": finish, "logprobs": None}],
            "usage": dict.fromkeys(_COUNTS, 0),
        }

    def reply(self, response: Json) -> list[Any]:
        return [choice.get("message") for choice in objects(response.get("choices"))]

    def events(self, request: Json, response: Json) -> Iterator[Event]:
        chunk = response | {"object": "chat.completion.chunk", "usage": None}
        for index, choice in enumerate(objects(response.get("choices"))):
            delta = dict(choice["message"])
            calls = [call | {"index": n} for n, call in enumerate(objects(delta.pop("tool_calls", None)))]
            for each in (delta, *({"tool_calls": [call]} for call in calls)):
                yield "", chunk | {"choices": [{"index": index, "delta": each, "finish_reason": None}]}
            yield "", chunk | {"choices": [{"index": index, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if (request.get("stream_options") or {}).get("include_usage"):
            yield "", chunk | {"choices": [], "usage": response.get("usage")}
        yield "", "[DONE]"


def _call(part: Part, request: Json) -> Json:
    customs = objects([tool.get("custom") for tool in objects(request.get("tools"))])
    if any(each.get("name") == part.name for each in customs):
        return {"id": part.call_id, "type": "custom", "custom": {"name": part.name, "input": custom_input(part.text)}}
    return {"id": part.call_id, "type": "function", "function": {"name": part.name, "arguments": part.text or "{}"}}
