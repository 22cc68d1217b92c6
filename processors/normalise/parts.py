"""Reads one chat message, in the shape of any API or framework, into its parts."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ...pipeline.jsontext import dumps
from ...pipeline.model import Role
from .payloads import arguments_text, result_of, text_of


class Part(NamedTuple):
    role: Role
    text: str
    call_id: str = ""
    name: str = ""
    failed: bool = False
    score: float | None = None


_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "chatbot", "agent", "aimessagechunk", "toolcall"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "toolresponse"), "result"),
    "thinking": "thinking",
}

_CALLS = {"tool_call", "tool-call", "tool_use", "function_call", "function", "custom_tool_call"}
_CALLS |= {"server_tool_call", "server_tool_use", "mcp_tool_use"}
_RESULTS = {"tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output"}
_RESULTS |= {"server_tool_call_response", "mcp_tool_result", "web_search_tool_result", "tool-return", "tool-error"}
_THOUGHTS = {"reasoning", "thinking", "redacted_thinking"}
_MEDIA = {"blob", "file", "uri", "image", "image_url", "input_image", "input_audio", "input_file", "audio", "binary"}

# Gemini and Bedrock name a part's type by its only key.
_TYPE_BY_KEY = {
    **dict.fromkeys(("function_call", "functionCall", "toolUse"), "tool_call"),
    **dict.fromkeys(("function_response", "functionResponse", "toolResult"), "tool_result"),
    **dict.fromkeys(("inline_data", "inlineData", "file_data", "fileData", "image"), "blob"),
}


def first(mapping: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := mapping.get(key)) is not None:
            return value
    return None


def _word(mapping: dict[str, Any], *keys: str) -> str:
    value = first(mapping, *keys)
    return value if type(value) is str else str(value) if type(value) is int else ""


def _role(name: str) -> Role | None:
    return _ROLES.get(name) or _ROLES.get(name.lower().rpartition(".")[2].replace("-", ""))


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and _role(_word(_unwrapped(value), "role", "type")) is not None


def message_parts(message: Any, role: Role) -> Iterator[Part]:
    """`role` is the speaker where the message names none."""
    if isinstance(message, list):
        if len(message) == 2 and isinstance(message[0], str) and (speaker := _role(message[0])):
            yield from _content_parts(message[1], speaker)
        else:
            for each in message:
                yield from message_parts(each, role)
        return
    if not isinstance(message, dict):
        yield from _content_parts(message, role)
        return

    if "role" not in message:
        message = _unwrapped(message)
    kind = _word(message, "type")
    named = _role(_word(message, "role") or ("" if kind in _CALLS else kind))
    content = first(message, "parts", "content", "contents", "blocks")
    if not named and (kind not in ("", "message") or (content is None and "tool_calls" not in message)):
        yield from _part(message, role)  # the Responses API lists parts among its messages
        return

    role = named or role
    if role == "result" and not _holds_results(content):
        text, failed = result_of(content)
        failed = failed or message.get("status") == "error"
        yield Part(role, text, _word(message, "tool_call_id", "call_id", "id"), _word(message, "name"), failed)
        return
    if thought := first(message, "reasoning_content", "reasoning"):
        yield Part("thinking", text_of(thought))
    parts = list(_content_parts(content or message.get("refusal"), role))
    yield from parts
    if not any(part.role == "call" for part in parts):
        calls = first(message, "tool_calls", "toolCalls", "function_call")
        for call in calls if isinstance(calls, list) else [calls]:
            if isinstance(call, dict):
                yield _call(call)


def _unwrapped(message: dict[str, Any]) -> dict[str, Any]:
    """The message inside a choice, a candidate or one of LangChain's serialised forms."""
    while "role" not in message:
        inner = first(message, "message", "kwargs", "data", "delta", "completion", "prompt")
        if not isinstance(inner, dict):
            inner = message.get("content")
            if not isinstance(inner, dict) or "parts" not in inner:
                break
        path = message.get("id")
        if isinstance(path, list) and path and "type" not in inner:
            inner = inner | {"type": str(path[-1]).lower().removesuffix("message")}
        elif "type" in message and "type" not in inner:
            inner = inner | {"type": message["type"]}
        message = inner
    return message


def _holds_results(content: Any) -> bool:
    return isinstance(content, list) and any(isinstance(part, dict) and _typed(part)[0] in _RESULTS for part in content)


def _content_parts(content: Any, role: Role) -> Iterator[Part]:
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, dict):
            yield from _part(part, role)
        elif part is not None and part != "":
            yield Part(role, text_of(part))


def _typed(part: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if "type" not in part:
        if isinstance(inner := part.get("message_content"), dict):
            return _typed(inner)
        for key in _TYPE_BY_KEY.keys() & part.keys():
            if isinstance(part[key], dict):
                return _TYPE_BY_KEY[key], part[key]
        if "toolName" in part:
            return "tool_result" if "result" in part or "output" in part else "tool_call", part
    return _word(part, "type", "part_kind", "block_type"), part


def _part(part: dict[str, Any], role: Role) -> Iterator[Part]:
    kind, part = _typed(part)
    if kind in _CALLS:
        yield _call(part)
    elif kind in _RESULTS:
        text, failed = result_of(first(part, "response", "result", "output", "content", "error"))
        failed = failed or kind == "tool-error" or first(part, "is_error", "isError") is True
        call_id = _word(part, "tool_use_id", "toolCallId", "call_id", "tool_call_id", "toolUseId", "id")
        name = _word(part, "name", "toolName", "tool_name")
        yield Part("result", text, call_id, name, failed or part.get("status") == "error")
    elif kind in _THOUGHTS or part.get("thought") is True:
        if thought := first(part, "content", "thinking", "text", "summary"):
            yield Part("thinking", text_of(thought))
    elif kind in _MEDIA:
        yield Part("media", _media(part))
    elif isinstance(text := first(part, "content", "text", "refusal", "prompt.text"), str):
        if text:
            yield Part(role, text)
    elif part.keys() - {"type", "role", "index", "finish_reason"}:
        yield Part(role, dumps(part))


def _call(call: dict[str, Any]) -> Part:
    if isinstance(inner := call.get("tool_call"), dict):
        call = inner
    call_id = _word(call, "call_id", "toolCallId", "tool_call_id", "toolUseId", "id")
    if isinstance(inner := first(call, "function", "server_tool_call"), dict):
        call = call | inner
    arguments = arguments_text(first(call, "arguments", "args", "input"))
    return Part("call", arguments, call_id, _word(call, "name", "toolName", "tool_name"))


def _media(part: dict[str, Any]) -> str:
    while isinstance(inner := first(part, "source", "image_url", "image", "input_audio", "file"), dict):
        part = inner
    if link := _word(part, "url", "uri", "file_uri", "fileUri", "image_url", "file_id"):
        return link
    data = first(part, "data", "content", "image", "file_data")
    if not isinstance(data, str) or data.startswith(("data:", "http:", "https:")):
        return text_of(data)
    return f"data:{_word(part, 'mime_type', 'media_type', 'mimeType', 'mediaType')};base64,{data}"
