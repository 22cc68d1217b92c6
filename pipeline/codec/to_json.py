"""Writes OTLP/JSON."""

import math
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson
from google.protobuf.message import Message

from capybara_collector.pipeline.codec.schema import ID_FIELDS, INT64_TYPES


def encode_json(message: Message) -> bytes:
    """Encode a request, a response or any part of one as a single line of OTLP/JSON."""
    return orjson.dumps(_object(message))


def _object(message: Message) -> dict[str, Any]:
    result = {}
    for field, value in message.ListFields():
        key, convert = _writer(field)
        result[key] = convert(value) if convert else value
    return result


@cache
def _writer(field: Any) -> tuple[str, Callable[[Any], Any] | None]:
    convert = _value_writer(field)
    if field.is_repeated:
        return field.json_name, (lambda values: list(map(convert, values))) if convert else list
    return field.json_name, convert


def _value_writer(field: Any) -> Callable[[Any], Any] | None:
    if field.message_type:
        return _object
    if field.type == field.TYPE_BYTES:
        return bytes.hex if field.name in ID_FIELDS else lambda data: b64encode(data).decode()
    if field.type == field.TYPE_DOUBLE:
        return _double
    return str if field.cpp_type in INT64_TYPES else None


def _double(number: float) -> float | str:
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"
