"""Reads the descriptions and defaults of components and settings, for the reference and the JSON Schema.

Descriptions come from docstrings. Pydantic can read those under keys too, but does so whenever a class is defined,
which would slow every start.
"""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter

from capybara_collector.pipeline.discovery import Group, installed


def loaded(group: Group, name: str) -> type[Any] | Exception:
    """Import a component's class, or return the error that importing it raised."""
    try:
        cls: type[Any] = installed(group)[name].load()
    except (ImportError, AttributeError) as error:
        return error
    return cls


def summary(cls: type[Any] | Exception) -> str:
    """The first line of a class's own docstring."""
    return (cls.__doc__ or "").strip().partition("\n")[0] if isinstance(cls, type) else f"Cannot be loaded: {cls}"


def meaning(model: type[BaseModel], name: str) -> str:
    """A key's description, or an empty string. A key that a subclass redeclares inherits its description."""
    written = (_docstrings(cls).get(name) for cls in model.__mro__ if issubclass(cls, BaseModel))
    return model.model_fields[name].description or next(filter(None, written), "")


def adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    """A validator and serialiser for one key's value, with its constraints."""
    field = model.model_fields[name]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def default(model: type[BaseModel], name: str) -> Any:
    """A key's default, as it would be written in a file. None if it has none, or is a block of other keys."""
    field = model.model_fields[name]
    value = None if field.is_required() else field.get_default(call_default_factory=True)
    return (
        None if value is None or isinstance(value, BaseModel) else adapter(model, name).dump_python(value, mode="json")
    )


@cache
def _docstrings(cls: type) -> dict[str, str]:
    try:
        source = textwrap.dedent(inspect.getsource(cls))
    except (OSError, TypeError):  # made at run time, or shipped without its source
        return {}
    found = {}
    for pair in pairwise(next(n for n in ast.parse(source).body if isinstance(n, ast.ClassDef)).body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = " ".join(text.split())
    return found
