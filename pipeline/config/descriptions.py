"""What each component and key means, from their docstrings.

Pydantic can read those under keys too, but does so whenever a class is defined, which would slow every start.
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
    """A component's class, or why it cannot be had."""
    try:
        cls: type[Any] = installed(group)[name].load()
    except (ImportError, AttributeError) as error:
        return error
    return cls


def summary(cls: type[Any] | Exception) -> str:
    """The first line of a class's own docstring."""
    return (cls.__doc__ or "").strip().partition("\n")[0] if isinstance(cls, type) else f"Cannot be loaded: {cls}"


def meaning(model: type[BaseModel], name: str) -> str:
    """Empty if nobody wrote it. A key that a subclass declares again keeps its meaning, unless it is given another."""
    written = (_docstrings(cls).get(name) for cls in model.__mro__ if issubclass(cls, BaseModel))
    return model.model_fields[name].description or next(filter(None, written), "")


def adapter(model: type[BaseModel], name: str) -> TypeAdapter[Any]:
    """For one key's value, with its limits."""
    field = model.model_fields[name]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def default(model: type[BaseModel], name: str) -> Any:
    """As a file would have it. None for a key that has none, or is a block of other keys."""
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
