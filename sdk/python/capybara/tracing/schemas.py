"""Converts tools' declared output types to JSON Schema.

Only fields and types are written, as only those are checked.
"""

import json
import logging
from collections import deque
from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import Any, Literal, NamedTuple, TypeVar, get_args, get_origin

from . import hints

T = TypeVar("T")
_Schema = dict[str, Any]
_SCALARS: dict[Any, str] = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


class Declared(NamedTuple):
    """A tool's declared output type, and its JSON Schema as text."""

    hint: Any
    text: str
    of_items: str  # for a generator, whose result is the list of what it yielded


DECLARED: dict[str, Declared] = {}


def schema(tool_name: str, model: T) -> T:
    """Declare what a tool returns: a Pydantic model, a dataclass, a TypedDict, a list of one, or a JSON Schema.

    Its first violation in a run is a finding.
    """
    hint: Any
    try:
        if isinstance(model, Mapping):
            hint, document = str if model.get("type") == "string" else Any, dict(model)
        else:
            hint, document = model, _document(model)
        text = json.dumps(document, separators=(",", ":"))
        listed = '{"type":"array","items":' + text.replace('"$ref":"#', '"$ref":"#/items') + "}"
        DECLARED[tool_name] = Declared(hint, text, text if document.get("type") == "array" else listed)
    except Exception as error:
        logging.getLogger("capybara").warning("capybara: the schema of %s is ignored: %s", tool_name, error)
    return model


def _document(hint: Any) -> _Schema:
    definitions: _Schema = {}
    top = _schema(hint, definitions)
    if not top:
        raise TypeError("expected a Pydantic model, a dataclass, a TypedDict or a JSON Schema")
    if "$ref" in top:
        top = definitions[top["$ref"].rpartition("/")[2]]
    return {**top, "$defs": definitions} if '"$ref"' in json.dumps(top) else top


def _schema(hint: Any, definitions: _Schema) -> _Schema:
    if len(members := hints.choices(hint)) > 1:
        return {"anyOf": [_schema(member, definitions) for member in members]}
    [hint] = members
    arguments = get_args(hint)
    if hints.is_model(hint):
        return _of_model(hint, definitions)
    if hints.is_record(hint):
        return _of_record(hint, definitions)
    if get_origin(hint) is Literal or hints.is_a(hint, Enum):
        kinds = {_SCALARS.get(type(getattr(each, "value", each)), "") for each in arguments or hint}
        return {"type": sorted(kinds)} if all(kinds) else {}
    if isinstance(hint, type) and hint in _SCALARS:
        return {"type": _SCALARS[hint]}
    if hints.is_a(hint, Mapping):
        return {"type": "object", "additionalProperties": _schema(arguments[-1], definitions) if arguments else {}}
    if hints.is_a(hint, tuple) and Ellipsis not in arguments:
        return {"type": "array", "prefixItems": [_schema(each, definitions) for each in arguments]}
    if hints.is_a(hint, Sequence | Set | deque) and not hints.is_a(hint, str | bytes | bytearray):
        return {"type": "array", "items": _schema(arguments[0], definitions) if arguments else {}}
    return {}


def _of_record(record: Any, definitions: _Schema) -> _Schema:
    name = f"{record.__module__}.{record.__qualname__}"
    if name not in definitions:
        definitions[name] = {}  # so that a record may refer to itself
        fields = hints.fields(record)
        definitions[name] = {
            "type": "object",
            "properties": {key: _schema(hint, definitions) for key, (hint, _) in fields.items()},
            "required": [key for key, (_, required) in fields.items() if required],
        }
    return {"$ref": f"#/$defs/{name}"}


def _of_model(model: Any, definitions: _Schema) -> _Schema:
    """Build a Pydantic model's schema, accepting both its input and output forms, which aliases can make differ."""
    from pydantic.json_schema import models_json_schema

    references, document = models_json_schema([(model, "validation"), (model, "serialization")])
    definitions.update(document["$defs"])
    data, instance = references.values()
    return data if data == instance else {"anyOf": [data, instance]}
