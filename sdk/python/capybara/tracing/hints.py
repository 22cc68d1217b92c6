"""Reads type annotations, for declaring schemas and for rebuilding recorded values."""

import dataclasses
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any, get_args, get_origin

_WRAPPERS = ("Annotated", "Required", "NotRequired", "ReadOnly", "Final")


def resolved(annotation: Any, namespace: Mapping[str, Any]) -> Any:
    """One annotation with its names looked up; Any where they exist only for a type checker."""
    try:
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, dict(namespace), include_extras=True)["it"]
    except Exception:
        return Any


def wrapper_name(hint: Any) -> str:
    origin = get_origin(hint)
    return getattr(origin, "_name", None) or getattr(origin, "__name__", "")


def bare(hint: Any) -> Any:
    while wrapper_name(hint) in _WRAPPERS:
        hint = get_args(hint)[0]
    if type(hint).__name__ == "TypeAliasType":
        return bare(hint.__value__)
    return bare(hint.__supertype__) if hasattr(hint, "__supertype__") else hint


def choices(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or the hint alone."""
    hint = bare(hint)
    return tuple(map(bare, get_args(hint))) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def is_a(hint: Any, base: Any) -> bool:
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and issubclass(kind, base)


def is_model(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "model_json_schema")


def is_record(hint: Any) -> bool:
    """A dataclass or a TypedDict."""
    kind = get_origin(hint) or hint
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "__required_keys__"))


def fields(record: Any) -> dict[str, tuple[Any, bool]]:
    """The type of each field of a record, and whether it is required."""
    record = get_origin(record) or record
    namespace = {**getattr(sys.modules.get(record.__module__), "__dict__", {}), record.__name__: record}
    if dataclasses.is_dataclass(record):
        return {
            each.name: (resolved(each.type, namespace), each.default is each.default_factory is dataclasses.MISSING)
            for each in dataclasses.fields(record)
        }
    found = {}
    for name, annotation in record.__annotations__.items():
        hint = resolved(annotation, namespace)
        # `__required_keys__` overlooks these two where annotations are postponed.
        marked = {"Required": True, "NotRequired": False}.get(wrapper_name(hint))
        required = name in record.__required_keys__ and "NotRequired[" not in repr(annotation)
        found[name] = hint, required if marked is None else marked
    return found
