"""Turns a recorded output back into the value that the function would have returned."""

import dataclasses
import datetime
import json
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any, get_args, get_origin
from uuid import UUID

from . import hints


def value_of(output: str, annotated: Any, declared: Any) -> Any:
    """Rebuild a return value from recorded text. The return annotation takes precedence over a declared schema."""
    hint = declared if annotated is Any else annotated
    members = hints.choices(hint)
    if str in members and all(each in (str, type(None)) for each in members):
        return None if output == "null" and len(members) > 1 else output
    try:
        data = json.loads(output)
    except ValueError:
        data = output
    if str in members and type(data) not in (dict, list, *members):
        return output
    return _lenient(data, hint)


def items_of(output: str, annotated: Any, declared: Any) -> list[Any]:
    data = value_of(output, Any, Any)
    [item, *_] = get_args(hints.bare(annotated)) or get_args(declared) or (declared,)
    return [_lenient(each, item) for each in (data if isinstance(data, list) else [data])]


def _lenient(data: Any, hint: Any) -> Any:
    """Convert data to the type `hint`. Data that does not fit, as after drift or an edit, is returned unchanged."""
    members = hints.choices(hint)
    if data is None or (type(data) in members):
        return data
    for member in members:
        with suppress(Exception):
            return _strict(data, member)
    return data


def _strict(data: Any, hint: Any) -> Any:
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if hints.is_model(hint):
        if isinstance(data, dict):  # It was recorded under the names that the model writes, not those that it reads.
            read = {each.serialization_alias: each.alias or name for name, each in hint.model_fields.items()}
            data = {read.get(key, key): each for key, each in data.items()}
        return hint.model_validate_json(json.dumps(data))
    if hints.is_record(hint):
        fields = hints.fields(hint)
        values = {key: _lenient(each, fields.get(key, (Any,))[0]) for key, each in data.items()}
        if not dataclasses.is_dataclass(kind):
            return values
        record: Any = kind
        return record(
            **{each.name: values[each.name] for each in dataclasses.fields(kind) if each.init and each.name in values}
        )
    if hints.is_a(hint, Mapping):
        key_hint, value_hint = arguments or (Any, Any)
        return {
            int(key) if key_hint is int else _lenient(key, key_hint): _lenient(each, value_hint)
            for key, each in data.items()
        }
    if isinstance(data, list) and hints.is_a(hint, Iterable) and not hints.is_a(hint, str | bytes):
        return _collection(data, kind, arguments)
    if hints.is_a(hint, datetime.date | datetime.time):
        return kind.fromisoformat(data)
    if hints.is_a(hint, Enum | Decimal | UUID | PurePath):
        return kind(data)
    if kind is bytes:
        return data.encode()
    raise TypeError


def _collection(data: list[Any], kind: Any, arguments: tuple[Any, ...]) -> Any:
    if kind is tuple and arguments and Ellipsis not in arguments:
        return tuple(_lenient(each, hint) for each, hint in zip(data, arguments, strict=True))
    items = [_lenient(each, arguments[0] if arguments else Any) for each in data]
    if hasattr(kind, "_fields"):
        return kind(*items)
    return kind(items) if kind in (tuple, set, frozenset, deque) else items
