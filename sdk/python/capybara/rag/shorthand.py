"""Expands shorthand values (strings, tuples, dicts) into the full fields of capture records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .errors import BadValueError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Fields = dict[str, Any]

_CHARACTERS_PER_TOKEN = 4
_RECORDS = f"{__package__}.records"
_ALLOCATIONS = ("chunks_allocated", "history_allocated", "system_allocated")
_CHUNK_EXTRAS = ("retrieval_score", "rerank_score", "retrieval_path", "truncated", "cache_hit")


def _tokens(given: Any, text: Any) -> Any:
    if given is not None:
        return given
    return max(round(len(text) / _CHARACTERS_PER_TOKEN), 1) if isinstance(text, str) and text else 0


def _is_record(value: Any, name: str) -> bool:
    """Detect our own dataclasses. They are kept by reference until commit, so a later stage can still change them."""
    return type(value) is not dict and any(k.__name__ == name and k.__module__ == _RECORDS for k in type(value).__mro__)


def _fields(value: Any, what: str, required: str, order: tuple[str, ...] = ()) -> Mapping[str, Any]:
    """Read the fields of a mapping, an object, or a tuple with at least two values in `order`."""
    if isinstance(value, Mapping):
        fields = value
    elif hasattr(value, "_asdict") and hasattr(value, required):
        fields = value._asdict()
    elif isinstance(value, (tuple, list)) and 2 <= len(value) <= len(order):
        fields = dict(zip(order, value, strict=False))
    elif hasattr(value, "__dataclass_fields__"):
        fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
    elif hasattr(value, "__dict__"):
        fields = vars(value)
    else:
        raise BadValueError(f"{what} cannot be a {type(value).__name__}")
    if required and required not in fields:
        raise BadValueError(f'{what} needs "{required}"')
    return fields


def _known(fields: Mapping[str, Any], names: Iterable[str]) -> Fields:
    return {name: fields[name] for name in names if name in fields}


def listed(values: Any, what: str) -> Iterable[Any]:
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise BadValueError(f"{what} must be a list, not a {type(values).__name__}")
    return values


def chunk(value: Any, position: int) -> Any:
    if _is_record(value, "ChunkRecord"):
        return value
    given = {"content": value} if isinstance(value, str) else value
    fields = _fields(given, "a chunk", "content", ("content", "retrieval_score"))
    id, score = fields.get("id"), fields.get("score")  # as vector stores name them
    return {
        "chunk_id": fields.get("chunk_id", f"chunk_{position}" if id is None else str(id)),
        "source_doc_id": fields.get("source_doc_id", "unknown"),
        "content": fields["content"],
        "token_count": _tokens(fields.get("token_count"), fields["content"]),
        **_known(fields, _CHUNK_EXTRAS),
        **({} if score is None or fields.get("retrieval_score") is not None else {"retrieval_score": score}),
    }


def milliseconds(value: Any) -> float:
    if isinstance(value, (bool, str)) or not hasattr(value, "__float__") or not 0 <= float(value) < float("inf"):
        raise BadValueError("a latency must be a number of milliseconds, 0 or more")
    return float(value)


def turn(value: Any) -> Any:
    if _is_record(value, "Turn"):
        return value
    if isinstance(value, Mapping) and "role" not in value:
        if len(roles := value.keys() - {"tokens"}) != 1:
            raise BadValueError('a turn needs "role" and "content", or one entry such as {"user": "hi"}')
        role = roles.pop()
        value = {"role": role, "content": value[role], "tokens": value.get("tokens")}
    fields = _fields(value, "a turn", "role", ("role", "content"))
    content = fields.get("content", "")
    return {"role": fields["role"], "content": content, "tokens": _tokens(fields.get("tokens"), content)}


def budget(value: Any, prompt: Any) -> Any:
    if _is_record(value, "TokenBudget"):
        return value
    is_limit = hasattr(value, "__index__") and not isinstance(value, bool)
    fields = _fields({"total_limit": int(value)} if is_limit else value, "a token budget", "total_limit")
    limit, headroom = fields["total_limit"], fields.get("headroom")
    allocated = {name: fields[name] for name in _ALLOCATIONS if fields.get(name) is not None}
    if headroom is None:
        headroom = limit - (sum(allocated.values()) if allocated else _tokens(None, prompt))
    return {"total_limit": limit, **dict.fromkeys(_ALLOCATIONS, 0), **allocated, "headroom": headroom}


def usage(value: Any) -> Any:
    if _is_record(value, "TokenUsage"):
        return value
    fields = _fields(value, "token usage", "", ("input_tokens", "output_tokens", "total_tokens"))
    used = fields.get("input_tokens", fields.get("prompt_tokens"))
    made = fields.get("output_tokens", fields.get("completion_tokens"))
    if used is None and made is None:
        raise BadValueError('token usage needs "input_tokens" or "output_tokens"')
    used, made, total = used or 0, made or 0, fields.get("total_tokens")
    return {"input_tokens": used, "output_tokens": made, "total_tokens": used + made if total is None else total}


def cache_events(values: Any) -> list[Any]:
    return [
        _cache_event(each) for each in (values.items() if isinstance(values, Mapping) else listed(values, "events"))
    ]


def _cache_event(value: Any) -> Any:
    if _is_record(value, "CacheEvent"):
        return value
    fields = _fields(value, "a cache event", "hit", ("chunk_id", "hit", "cache_source"))
    return {"chunk_id": fields["chunk_id"], "hit": bool(fields["hit"]), **_known(fields, ["cache_source"])}


def tool_call(value: Any) -> Any:
    if _is_record(value, "ToolCallRecord"):
        return value
    order = ("tool_name", "arguments", "result", "error", "latency_ms")
    call = {"arguments": {}, **_known(_fields(value, "a tool call", "tool_name", order), order)}
    if isinstance(call["arguments"], dict):
        call["arguments"] = dict(call["arguments"])  # a loop may use the same dict for its next call
    return call
