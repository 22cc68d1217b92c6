"""Reads OTLP/JSON, by turning it into the nested dicts that protobuf's constructors take."""

from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from capybara_collector.pipeline import jsontext
from capybara_collector.pipeline.batch import LEVELS, REQUEST_TYPES, DataType, Request
from capybara_collector.pipeline.codec.problems import DecodeError, DecodeProblems, check_items
from capybara_collector.pipeline.codec.schema import ID_FIELDS, MAX_DEPTH, TOO_DEEP

# Takes a JSON value and the depth of the message that it would be.
Reader = Callable[[Any, int], Any]

_BAD_VALUE = (ValueError, TypeError, AttributeError, OverflowError)
_readers: dict[str, Reader] = {}


def decode_json(data_type: DataType, data: Any, problems: DecodeProblems | None = None) -> Request:
    """Decode a request from JSON text or its parsed value.

    Raises DecodeError. Rejected items are noted in `problems`.
    """
    problems = problems or DecodeProblems()
    problems.altered = True
    if isinstance(data, bytes):
        data = data.decode("utf-8-sig", errors="replace")
    if isinstance(data, str):
        try:
            data = jsontext.loads_records(data or "{}")
        except ValueError as error:
            raise DecodeError(f"not JSON: {error}") from None
    request = REQUEST_TYPES[data_type]()
    try:
        _fill(request, data, LEVELS[data_type], 0, problems)
    except DecodeError as error:
        raise DecodeError(f"not an OTLP {data_type} request in JSON: {error}") from None
    check_items(data_type, request, problems)
    return request


def _fill(parent: Any, source: Any, levels: tuple[str, ...], depth: int, problems: DecodeProblems) -> None:
    """Fill in a request, a resource's group or a scope's group; `levels` names the lists that lead to the items."""
    field = parent.DESCRIPTOR.fields_by_name[levels[0]]
    if not isinstance(source, dict):
        raise DecodeError(f"expected an object with {field.json_name}")
    own = dict(source)
    members = own.pop(field.json_name, None) or own.pop(field.name, None) or []
    if not isinstance(members, list):
        raise DecodeError(f"{field.json_name} must be a list")
    parent.MergeFrom(_build(parent.DESCRIPTOR, own, depth))
    target = getattr(parent, field.name)
    for member in members:
        if levels[1:]:
            _fill(target.add(), member, levels[1:], depth + 1, problems)
            continue
        try:
            target.append(_build(field.message_type, member, depth + 1))
        except DecodeError as error:
            problems.reject(str(error))


def _build(descriptor: Any, source: Any, depth: int) -> Any:
    read, cls = _reader(descriptor), GetMessageClass(descriptor)
    with suppress(*_BAD_VALUE):
        return cls(**read(source, depth))
    # The libraries' own errors quote the value, so the field at fault is found by trying each alone.
    for key, value in source.items() if isinstance(source, dict) else ():
        try:
            cls(**read({key: value}, depth))
        except _BAD_VALUE:
            raise DecodeError(f"bad value in {key}") from None
    raise DecodeError(f"a {descriptor.name} must be an object")


def _reader(descriptor: Any) -> Reader:
    if known := _readers.get(descriptor.full_name):
        return known
    fields: dict[str, tuple[str, Reader | None]] = {}

    def read(source: Any, depth: int) -> dict[str, Any]:
        if depth > MAX_DEPTH:
            raise DecodeError(TOO_DEEP)
        result = {}
        for key, value in source.items():
            if value is not None and key in fields:
                name, convert = fields[key]
                result[name] = convert(value, depth + 1) if convert else value
        return result

    _readers[descriptor.full_name] = read  # before its fields, because values nest
    for field in descriptor.fields:
        convert = _value_reader(field)
        fields[field.name] = fields[field.json_name] = field.name, _each(convert) if field.is_repeated else convert
    return read


def _each(convert: Reader | None) -> Reader:
    def read(values: Any, depth: int) -> list[Any]:
        if not isinstance(values, list):
            raise TypeError
        return [convert({} if v is None else v, depth) for v in values] if convert else values

    return read


def _value_reader(field: Any) -> Reader | None:
    """None where the constructor takes JSON's value as it is, and checks its type."""
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE if field.message_type.name == "KeyValue":
            return _attribute(_reader(field.message_type))
        case FieldDescriptor.TYPE_MESSAGE:
            return _reader(field.message_type)
        case FieldDescriptor.TYPE_STRING | FieldDescriptor.TYPE_BOOL:
            return None
        case FieldDescriptor.TYPE_BYTES:
            return _id if field.name in ID_FIELDS else _base64
        case FieldDescriptor.TYPE_DOUBLE | FieldDescriptor.TYPE_FLOAT:
            return lambda number, _: float(number)
        case FieldDescriptor.TYPE_ENUM:
            numbers = {value.name: value.number for value in field.enum_type.values}
            return lambda value, depth: numbers[value] if value in numbers else _integer(value, depth)
        case _:
            return _integer


def _attribute(read_any: Reader) -> Reader:
    """A shortcut for attributes that hold a string, which make up most of a request."""

    def read(pair: Any, depth: int) -> Any:
        key, value = pair.get("key"), pair.get("value")
        if key and value and len(pair) == 2 and depth < MAX_DEPTH and (text := value.get("stringValue")):
            return {"key": key, "value": {"string_value": text}}
        return read_any(pair, depth)

    return read


def _id(text: str, depth: int) -> bytes:
    """The specification asks for hex, but protobuf's own JSON writer uses base64, which pads ids of either size."""
    return _base64(text, depth) if text.endswith("=") else bytes.fromhex(text)


def _base64(text: str, _: int) -> bytes:
    bare = text.rstrip("=")
    return b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True)


def _integer(value: Any, _: int) -> int:
    """Also from `1e3` or `5.0`, as a number or a string."""
    if not isinstance(value, float):
        try:
            return int(value)
        except ValueError:
            value = float(value)
    if not value.is_integer():
        raise ValueError
    return int(value)
