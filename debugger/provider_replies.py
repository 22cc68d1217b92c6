"""Finds a provider's own reply, and embedding vectors, among the attributes that a library recorded."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from capybara_collector.pipeline.jsontext import dumps, structure, text_of

Json = dict[str, Any]

# Messages say all there is to say about these, unless they have one of the details.
_PLAIN_TYPES = ("message", "output_text", "function_call", "text", "tool_use", "function")
_DETAILS = ("namespace", "annotations", "citations", "phase", "refusal")
_INDEXED_VECTOR = re.compile(r"(embedding\.embeddings\.\d+\.embedding\.)vector")


class NativeReply(Struct, frozen=True, omit_defaults=True):
    """A reply in its API's own terms: output items, content blocks, tool calls or parts."""

    api: str  # responses, messages, chat or gemini
    items: list[Json]
    stop_reason: str = ""


class Embedding(Struct, frozen=True):
    """One embedded input. `text` is a list of tokens as JSON, or empty if it was not recorded."""

    text: str
    vector: list[float]


def objects(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def native_reply(attributes: Iterable[Mapping[str, Any]]) -> NativeReply | None:
    """Return the provider's reply, if it was recorded and holds more than plain text and function calls."""
    values = (_parsed(value) for each in attributes for value in each.values())
    reply = next(filter(None, (_reply_in(value) for value in values if isinstance(value, dict))), None)
    is_plain = reply and reply.stop_reason in ("", "end_turn", "tool_use") and all(map(_is_plain, reply.items))
    return None if is_plain else reply


def _parsed(value: Any) -> Any:
    return structure(value) if isinstance(value, str) else value


def _reply_in(value: Json) -> NativeReply | None:
    if value.get("object") == "response":
        return NativeReply("responses", objects(value.get("output")))
    if value.get("role") == "assistant" and "stop_reason" in value:
        return NativeReply("messages", objects(value.get("content")), str(value["stop_reason"] or ""))
    for choice in objects(value.get("choices"))[:1]:
        return NativeReply("chat", objects(_member(choice, "message").get("tool_calls")))
    for candidate in objects(value.get("candidates"))[:1]:
        return NativeReply("gemini", objects(_member(candidate, "content").get("parts")))
    for generation in objects(next(iter(_listed(value.get("generations"))), None))[:1]:
        return _langchain_reply(_member(_member(generation, "message"), "kwargs"))
    return None


def _langchain_reply(message: Json) -> NativeReply | None:
    """LangChain keeps Anthropic's blocks as they are, and OpenAI's items but for messages, which it flattens."""
    blocks, metadata = objects(message.get("content")), _member(message, "response_metadata")
    blocks = [{key: value for key, value in each.items() if key != "index"} for each in blocks]
    if any("partial_json" in each or "extras" in each for each in blocks):  # a stream's pieces, or its own format
        return None
    if "stop_reason" in metadata:
        return NativeReply("messages", blocks, str(metadata["stop_reason"] or ""))
    if metadata.get("object") != "response":
        return None
    return NativeReply("responses", [_message_item(each) if each.get("type") == "text" else each for each in blocks])


def _message_item(block: Json) -> Json:
    content = {"type": "output_text", "text": block.get("text", ""), "annotations": block.get("annotations", [])}
    return {"type": "message", "id": block.get("id"), "role": "assistant", "status": "completed", "content": [content]}


def _member(value: Json, key: str) -> Json:
    return inner if isinstance(inner := value.get(key), dict) else {}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _is_plain(item: Json) -> bool:
    if "type" not in item:  # Gemini
        return {key for key, value in item.items() if value} <= {"text", "function_call", "functionCall"}
    has_detail = any(map(item.get, _DETAILS))
    return item["type"] in _PLAIN_TYPES and not has_detail and all(map(_is_plain, objects(item.get("content"))))


def embeddings_in(attributes: Mapping[str, Any]) -> Iterator[Embedding]:
    """Yield the vectors of one span, as OpenInference or Vercel's AI SDK record them."""
    pairs = [
        (attributes.get(f"{found[1]}text"), value)
        for key, value in attributes.items()
        if (found := _INDEXED_VECTOR.fullmatch(key))
    ]
    if "ai.embeddings" in attributes:
        texts = (structure(f"[{each}]") or [""] for each in _listed(attributes.get("ai.values")))
        pairs += zip((text for text, *_ in texts), _listed(attributes["ai.embeddings"]), strict=False)
    for text, value in pairs:
        vector = _listed(_parsed(value))
        if vector and all(type(number) in (int, float) for number in vector):
            yield Embedding(dumps(text) if isinstance(text, list) else text_of(text), vector)
