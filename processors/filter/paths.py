"""The names that a condition may use, as OTTL spells them."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from opentelemetry.proto.logs.v1.logs_pb2 import SeverityNumber
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from capybara_collector.pipeline.values import to_python


class Subject(NamedTuple):
    """What a condition is tested on: an item, with its resource and scope."""

    resource: Any
    scope: Any
    item: Any  # a span, log record or metric


class Value(NamedTuple):
    """An operand of a condition: how to read it from a subject, and its type."""

    read: Callable[[Subject], Any]
    type: str = "any"  # or text, number, boolean, or attributes


_METRIC_TYPES = (None, "gauge", "sum", "histogram", "exponential_histogram", "summary")
_KIND_NAMES = {number: name.removeprefix("SPAN_KIND_").title() for name, number in Span.SpanKind.items()}

CONSTANTS: dict[str, Any] = {
    "true": True,
    "false": False,
    "nil": None,
    **dict([*Span.SpanKind.items(), *Status.StatusCode.items(), *SeverityNumber.items()]),
    **{f"METRIC_DATA_TYPE_{(name or 'none').upper()}": number for number, name in enumerate(_METRIC_TYPES)},
}


def _fields(of: str, **types: str) -> dict[str, Value]:
    return {name: Value(attrgetter(f"{of}.{name}"), kind) for name, kind in types.items()}


def _hex(field: str) -> dict[str, Value]:
    return {f"{field}.string": Value(lambda subject: getattr(subject.item, field).hex(), "text")}


_SCOPE = _fields("scope", name="text", version="text", attributes="attributes")

# By context, then by path within it.
PATHS: dict[str, dict[str, Value]] = {
    "resource": _fields("resource", attributes="attributes"),
    "scope": _SCOPE,
    "instrumentation_scope": _SCOPE,
    "span": {
        **_fields("item", name="text", kind="number", attributes="attributes"),
        **_fields("item", start_time_unix_nano="number", end_time_unix_nano="number"),
        "kind.string": Value(lambda subject: _KIND_NAMES.get(subject.item.kind, ""), "text"),
        "status.code": Value(attrgetter("item.status.code"), "number"),
        "status.message": Value(attrgetter("item.status.message"), "text"),
        **_hex("trace_id"),
        **_hex("span_id"),
    },
    "log": {
        **_fields("item", event_name="text", severity_text="text", severity_number="number", attributes="attributes"),
        "body": Value(lambda subject: to_python(subject.item.body)),
        **_hex("trace_id"),
        **_hex("span_id"),
    },
    "metric": {
        **_fields("item", name="text", description="text", unit="text"),
        "type": Value(lambda subject: _METRIC_TYPES.index(subject.item.WhichOneof("data")), "number"),
    },
}
