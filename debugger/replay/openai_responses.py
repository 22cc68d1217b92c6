"""Replay support for OpenAI's Responses API."""

import re
import time
from collections.abc import Iterator
from typing import Any

from capybara_collector.debugger.provider_replies import Json, objects
from capybara_collector.debugger.recording import RecordedCall
from capybara_collector.debugger.replay.api import Api, Event, native_items, new_id
from capybara_collector.debugger.replay.openai_items import output_items

_CUT_OFF = {"length": "max_output_tokens", "content_filter": "content_filter"}
# By item: the field that arrives in pieces, and the name of its events.
_STREAMED = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "mcp_call": ("arguments", "mcp_call_arguments"),
    "code_interpreter_call": ("code", "code_interpreter_call_code"),
}
_STAGES = {
    **dict.fromkeys(("web_search_call", "file_search_call"), ("in_progress", "searching", "completed")),
    "code_interpreter_call": ("in_progress", "interpreting", "completed"),
    "image_generation_call": ("in_progress", "generating", "completed"),
    **dict.fromkeys(("mcp_call", "mcp_list_tools"), ("in_progress", "completed")),
}
_NO_USAGE = {
    **dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0),
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}


class OpenAIResponses(Api):
    """Reads requests and builds responses and streams in the Responses format, remembering earlier responses by id."""

    path = re.compile(r"/responses$")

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
            if str(item.get("id")) not in self._items:
                items.append(item)
            elif item.get("type") in ("message", None) or "call_id" in item:  # The rest mean nothing without their ids.
                items.append({key: value for key, value in item.items() if key != "id"})
        return request | {"input": items}

    def messages(self, request: Json) -> list[Any]:
        return [{"role": "system", "content": request.get("instructions") or ""}, *request["input"]]

    def results(self, request: Json) -> list[Json]:
        return [
            item for item in request["input"] if item.get("type") in ("function_call_output", "custom_tool_call_output")
        ]

    def set_result(self, holder: Json, text: str) -> None:
        holder["output"] = text

    def response(self, request: Json, turn: RecordedCall) -> Json:
        output = native_items(turn, "responses") or list(output_items(turn.reply, request))
        output = [item | {"id": str(item.get("id") or new_id("item_"))} for item in output]
        id, cut_off = new_id("resp_"), _CUT_OFF.get(turn.finish)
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


def _events(response: Json) -> Iterator[tuple[str, Json]]:
    begun: Json = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(objects(response.get("output"))):
        yield from ((name, {"output_index": index} | data) for name, data in _item_events(item))
    yield response.get("status") or "completed", {"response": response}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    kind, place = str(item.get("type")), {"item_id": item.get("id")}
    field, event = _STREAMED.get(kind, ("", ""))
    blank: Json = {key: [] for key in ("content", "summary") if item.get(key)} | ({field: ""} if field else {})
    yield "output_item.added", {"item": item | blank}
    stages = [(f"{kind}.{stage}", place) for stage in _STAGES.get(kind, ())]
    yield from stages[:1]
    if text := item.get(field):
        yield f"{event}.delta", place | {"delta": text}
        yield f"{event}.done", place | {field: text} | ({"name": item["name"]} if "name" in item else {})
    yield from stages[1:]
    for position, part in enumerate(objects(item.get("summary"))):
        yield from _part_events(part, "reasoning_summary_part", place | {"summary_index": position})
    for position, part in enumerate(objects(item.get("content"))):
        yield from _part_events(part, "content_part", place | {"content_index": position})
    yield "output_item.done", {"item": item}


def _part_events(part: Json, name: str, place: Json) -> Iterator[tuple[str, Json]]:
    field = "refusal" if "refusal" in part else "text"
    kind = "reasoning_summary_text" if part.get("type") == "summary_text" else part.get("type")
    extra: Json = {"logprobs": []} if kind == "output_text" else {}
    blank: Json = {field: ""} | ({"annotations": []} if "annotations" in part else {})
    yield f"{name}.added", place | {"part": part | blank}
    yield f"{kind}.delta", place | extra | {"delta": part.get(field, "")}
    for position, annotation in enumerate(objects(part.get("annotations"))):
        yield "output_text.annotation.added", place | {"annotation_index": position, "annotation": annotation}
    yield f"{kind}.done", place | extra | {field: part.get(field, "")}
    yield f"{name}.done", place | {"part": part}
