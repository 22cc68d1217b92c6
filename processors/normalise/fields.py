"""Converts the values that mapping rules found into a step's labels and status."""

from typing import Any

from capybara_collector.pipeline.statuses import means_failure
from capybara_collector.pipeline.view import View
from capybara_collector.processors.normalise.usage.models import undoubled

_LABELS = frozenset(
    {
        "model",
        "provider",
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

_STATUS_FIELDS = ("error", "success", "status")

_FINISHES = {
    "length": ("length", "maxtokens", "maxoutputtokens", "modellength", "modelcontextwindowexceeded", "tokenlimit"),
    "tool_call": ("toolcall", "toolcalls", "tooluse", "functioncall"),
    "stop": ("stop", "endturn", "stopsequence", "complete", "completed", "eos", "eostoken"),
    "content_filter": ("contentfilter", "contentfiltered", "safety", "refusal", "guardrailintervened"),
}
_FINISH_BY_WORD = {word: finish for finish, words in _FINISHES.items() for word in words}
_FINISH_BY_REASON = _FINISH_BY_WORD | {"tool_calls": "tool_call", "tool_use": "tool_call", "end_turn": "stop"}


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
    # Seen as tool-calls, MAX_TOKENS, FinishReason.STOP, stopstop and ["stop"].
    word = undoubled("".join(filter(str.isalpha, reason.split(",")[0].rpartition(".")[2].lower())))
    return _FINISH_BY_WORD.get(word, word[:40])
