"""Replay support for OpenAI's Responses API."""

import time
from collections.abc import Iterator
from typing import Any

from capybara_collector.debugger.recording import Part, RecordedCall
from capybara_collector.debugger.replay.api import REPLAY_MARKER, Api, Event, Json, new_id, objects

_CUT_OFF = {"length": "max_output_tokens", "content_filter": "content_filter"}
_NO_USAGE = {
    **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


class OpenAIResponses(Api):
    """Reads requests and builds responses and streams in the Responses format, remembering earlier responses by id."""

    provider = "openai"
    path = "/responses"

    def __init__(self) -> None:
        # What the real service would have stored, by id.
        self._conversations: dict[str, list[Json]] = {}
        self._items: dict[str, Json] = {}

    def expand_references(self, request: Json) -> Json:
        given = request.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)
        items = [self._items.get(str(i.get("id")), i) if i.get("type") == "item_reference" else i for i in items]
        if earlier := self._conversations.get(str(request.get("previous_response_id"))):
            request = {key: value for key, value in request.items() if key != "previous_response_id"}
            items = [*map(dict, earlier), *items]
        return request | {"input": items}

    def for_real_model(self, request: Json) -> Json:
        items = []
        for item in request["input"]:
            if REPLAY_MARKER not in str(item.get("id")):
                items.append(item)
            elif item.get("type") != "reasoning":
                items.append({key: value for key, value in item.items() if key != "id"})
        return request | {"input": items}

    def messages(self, request: Json) -> list[Any]:
        return [{"role": "system", "content": request.get("instructions") or ""}, *request["input"]]

    def results(self, request: Json) -> list[Json]:
        return [item for item in request["input"] if item.get("type") == "function_call_output"]

    def set_result(self, holder: Json, text: str) -> None:
        holder["output"] = text

    def response(self, request: Json, turn: RecordedCall) -> Json:
        output, id, cut_off = [_item(part) for part in turn.reply], new_id("resp_"), _CUT_OFF.get(turn.finish)
        self._conversations[id] = [*request["input"], *output]
        self._items |= {item["id"]: item for item in output}
        return {
            "id": id,
            "object": "response",
            "created_at": int(time.time()),
            "model": turn.model or request.get("model"),
            "status": "incomplete" if cut_off else "completed",
            "incomplete_details": cut_off and {"reason": cut_off},
            "error": None,
            "instructions": request.get("instructions"),
            "output": output,
            "parallel_tool_calls": request.get("parallel_tool_calls", True),
            "tool_choice": request.get("tool_choice", "auto"),
            "tools": request.get("tools", []),
            "usage": _NO_USAGE,
        }

    def reply(self, response: Json) -> list[Any]:
        return objects(response.get("output"))

    def events(self, request: Json, response: Json) -> Iterator[Event]:
        for number, (name, data) in enumerate(_events(response)):
            yield f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **data}


def _item(part: Part) -> Json:
    if part.role == "thinking":
        return {"type": "reasoning", "id": new_id("rs_"), "summary": [{"type": "summary_text", "text": part.text}]}
    if part.role == "call":
        call = {"call_id": part.call_id, "name": part.name, "arguments": part.text or "{}"}
        return {"type": "function_call", "id": new_id("fc_"), "status": "completed", **call}
    content = [{"type": "output_text", "text": part.text, "annotations": []}]
    return {"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant", "content": content}


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(objects(response.get("output"))):
        place = {"output_index": index, "item_id": item.get("id")}
        blanks: dict[str, Json] = {"message": {"content": []}, "function_call": {"arguments": ""}}
        yield "output_item.added", {"output_index": index, "item": item | blanks.get(item["type"], {})}
        if item["type"] == "function_call":
            yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
            yield "function_call_arguments.done", place | {"arguments": item["arguments"], "name": item["name"]}
        for position, part in enumerate(item["content"] if item["type"] == "message" else ()):
            within = place | {"content_index": position}
            yield "content_part.added", within | {"part": part | {"text": ""} if "text" in part else part}
            if "text" in part:
                yield "output_text.delta", within | {"delta": part["text"], "logprobs": []}
                yield "output_text.done", within | {"text": part["text"], "logprobs": []}
            yield "content_part.done", within | {"part": part}
        yield "output_item.done", {"output_index": index, "item": item}
    yield response.get("status") or "completed", {"response": response}
