"""Replay support for Gemini's generateContent API, which Vertex AI also speaks."""

import re
from collections.abc import Iterator
from typing import Any

from capybara_collector.debugger.provider_replies import Json, objects
from capybara_collector.debugger.recording import Part, RecordedCall
from capybara_collector.debugger.replay.api import Api, Event, native_items, new_id
from capybara_collector.pipeline.jsontext import structure

_FINISH_REASONS = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}
# Google documents this value for a function call that the model did not sign.
_UNSIGNED = "skip_thought_signature_validator"


class Gemini(Api):
    """Reads requests and builds responses and streams in Gemini's format."""

    path = re.compile(r":(streamG|g)enerateContent$")

    def streams(self, path: str, request: Json) -> bool:
        return path.endswith(":streamGenerateContent")

    def whole_reply_url(self, url: str) -> str:
        return re.sub(r"(?<=[?&])alt=sse&?", "", url.replace(":streamGenerateContent", ":generateContent"))

    def for_real_model(self, request: Json) -> Json:
        for part in _parts(request):
            if "functionCall" in part and not part.get("thoughtSignature"):
                part["thoughtSignature"] = _UNSIGNED
        return request

    def messages(self, request: Json) -> list[Any]:
        system = objects([request.get("systemInstruction") or request.get("system_instruction")])
        return [*(each | {"role": "system"} for each in system), *objects(request.get("contents"))]

    def results(self, request: Json) -> list[Json]:
        return [part for part in _parts(request) if isinstance(part.get("functionResponse"), dict)]

    def set_result(self, holder: Json, text: str) -> None:
        holder["functionResponse"]["response"] = (
            value if isinstance(value := structure(text), dict) else {"output": text}
        )

    def response(self, request: Json, turn: RecordedCall) -> Json:
        parts = list(map(_camel_case, native_items(turn, "gemini")))
        parts = parts or [_part(part) for part in turn.reply if not part.hosted] or [{"text": ""}]
        finish = _FINISH_REASONS.get(turn.finish, "STOP")
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}],
            "usageMetadata": dict.fromkeys(("promptTokenCount", "candidatesTokenCount", "totalTokenCount"), 0),
            "modelVersion": turn.model,
            "responseId": new_id(""),
        }

    def reply(self, response: Json) -> list[Any]:
        contents = objects([each.get("content") for each in objects(response.get("candidates"))])
        return [{"role": "model", "parts": [part for part in _parts({"contents": contents}) if "functionCall" in part]}]

    def events(self, request: Json, response: Json) -> Iterator[Event]:
        yield "", response


def _parts(request: Json) -> list[Json]:
    return [part for content in objects(request.get("contents")) for part in objects(content.get("parts"))]


def _part(part: Part) -> Json:
    if part.role == "call":
        return {"functionCall": {"id": part.call_id, "name": part.name, "args": structure(part.text) or {}}}
    return {"text": part.text} | ({"thought": True} if part.role == "thinking" else {})


def _camel_case(value: Json) -> Json:
    """Spell a part as the API does. The Python client records its own names, and every field that is not set."""
    return {
        re.sub(r"_(.)", lambda letter: letter[1].upper(), key): (
            _camel_case(each) if isinstance(each, dict) and key not in ("args", "response") else each
        )
        for key, each in value.items()
        if each is not None
    }
