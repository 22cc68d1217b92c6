"""Converts the values that mapping rules found into a step's labels, token usage and reported cost."""

import math
from typing import Any

from capybara_collector.pipeline.model import Cost, Usage
from capybara_collector.pipeline.statuses import means_failure
from capybara_collector.pipeline.view import View

_LABELS = frozenset(
    {
        "model",
        "provider",
        "tier",
        "response_id",
        "request_id",
        "tool",
        "call_id",
        "session",
        "user",
        "project",
        "own_id",
    }
)

_COUNTS = ("input_tokens", "output_tokens", "uncached_input_tokens", "total_tokens")
_STATUS_FIELDS = ("error", "success", "status")

_FINISHES = {
    "length": ("length", "maxtokens", "maxoutputtokens", "modellength", "modelcontextwindowexceeded", "tokenlimit"),
    "tool_call": ("toolcall", "toolcalls", "tooluse", "functioncall"),
    "stop": ("stop", "endturn", "stopsequence", "complete", "completed", "eos", "eostoken"),
    "content_filter": ("contentfilter", "contentfiltered", "safety", "refusal", "guardrailintervened"),
}
_FINISH_BY_WORD = {word: finish for finish, words in _FINISHES.items() for word in words}
_FINISH_BY_REASON = _FINISH_BY_WORD | {"tool_calls": "tool_call", "tool_use": "tool_call", "end_turn": "stop"}

# Far above any real call, and low enough that no run's sum can overflow a database integer.
_MAX_COUNT = 10**12


def apply_fields(view: View, found: dict[str, Any]) -> None:
    """Set the fields of the view's step from `found`, which maps rule names to raw values."""
    step = view.step
    for name in _LABELS.intersection(found):
        value = found[name]
        setattr(step, name, value if type(value) is str else _label(value))
    if "finish" in found:
        step.finish = finish_of(found["finish"])
    if "own_run_id" in found:
        view.own_run_id = _label(found["own_run_id"])
    if not found.keys().isdisjoint(_STATUS_FIELDS) and _failed(found):
        step.failed = True
    if not found.keys().isdisjoint(_COUNTS):
        usage = _usage(found)
        # Counts that make no sense are unknown, which leaves the call unpriced rather than free.
        if usage.input or usage.output or all(found.get(name) in (None, 0, "0") for name in _COUNTS):
            step.usage = usage
    # Libraries write a cost of zero where they know no price.
    if "cost" in found and (dollars := _number(found["cost"])):
        step.cost = Cost(dollars, reported=True)


def _failed(found: dict[str, Any]) -> bool:
    error, success, status = (str(found.get(name, "")).lower() for name in _STATUS_FIELDS)
    return error not in ("", "0", "false", "null") or success in ("0", "false") or means_failure(status)


def _label(value: Any) -> str:
    if isinstance(value, list):
        value = value[0] if value else ""
    return str(value) if isinstance(value, str | int) and value is not False else ""


def finish_of(value: Any) -> str:
    """Normalise a provider's finish reason, such as `end_turn` to `stop`."""
    reason = _label(value)
    if finish := _FINISH_BY_REASON.get(reason):
        return finish
    # Seen as tool-calls, MAX_TOKENS, FinishReason.STOP and ["stop"].
    word = "".join(filter(str.isalpha, reason.split(",")[0].rpartition(".")[2].lower()))
    return _FINISH_BY_WORD.get(word, word[:40])


def _number(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if math.isfinite(number) and 0 < number <= _MAX_COUNT else 0


def _count(value: Any) -> int:
    return value if type(value) is int and 0 <= value <= _MAX_COUNT else int(_number(value))


def _usage(found: dict[str, Any]) -> Usage:
    get = found.get
    tokens_in, tokens_out = _count(get("input_tokens", 0)), _count(get("output_tokens", 0))
    read, write_1h = _count(get("cache_read_tokens", 0)), _count(get("cache_write_1h_tokens", 0))
    write, total = max(_count(get("cache_write_tokens", 0)), write_1h), _count(get("total_tokens", 0))
    cached = read + write
    reasoning = _count(get("reasoning_tokens_apart", 0))
    if reasoning and (not total or total - reasoning - tokens_out - tokens_in in (0, cached)):
        tokens_out += reasoning
    if "uncached_input_tokens" in found:
        tokens_in = _count(found["uncached_input_tokens"]) + cached
    elif "input_tokens" not in found:
        tokens_in = max(total - tokens_out, cached)
    elif "cache_apart" in found or cached > tokens_in or total == tokens_in + cached + tokens_out:
        # The input count cannot have included the cache.
        tokens_in += cached
    return Usage(tokens_in, tokens_out, read, write, write_1h)
