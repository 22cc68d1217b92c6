"""Converts between OTLP attribute values and Python values."""

from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList

Attributes = dict[str, Any]

INT64_MAX = 2**63 - 1


def to_python(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case None:
            return None
        case "array_value":
            return [item.string_value or to_python(item) for item in value.array_value.values[:]]
        case "kvlist_value":
            return to_dict(value.kvlist_value.values)
        case scalar:
            return getattr(value, scalar)


def to_dict(pairs: Sequence[KeyValue]) -> Attributes:
    # Nearly every value is a string or a count, and asking which it is costs more than reading it.
    # A slice is quicker to go through than protobuf's own list.
    return {pair.key: (v := pair.value).string_value or v.int_value or to_python(v) for pair in pairs[:]}


def to_any_value(value: Any) -> AnyValue:
    match value:
        case str():
            return AnyValue(string_value=value)
        case bool():
            return AnyValue(bool_value=value)
        case int() if abs(value) <= INT64_MAX:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case list() | tuple():
            return AnyValue(array_value=ArrayValue(values=map(to_any_value, value)))
        case dict():
            return AnyValue(kvlist_value=KeyValueList(values=to_pairs(value)))
        case None:
            return AnyValue()
        case _:
            return AnyValue(string_value=str(value))


def to_pairs(attributes: Mapping[str, Any]) -> list[KeyValue]:
    return [KeyValue(key=key, value=to_any_value(value)) for key, value in attributes.items()]
