"""Parses YAML scalars as the Collector does: `no`, `12:30` and `2026-01-01` are text."""

import re
from typing import Any, ClassVar

import yaml

MERGE = "tag:yaml.org,2002:merge"


class Loader(yaml.SafeLoader):
    """A YAML loader that recognises only null, booleans, numbers and merge keys as other than text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0[0-7_]*|[1-9][0-9_]{0,30}|0x[0-9a-fA-F]{1,30})",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)",
    "merge": r"<<",
}.items():
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_name}", re.compile(rf"(?:{_pattern})\Z"), None)


class _Spelled:
    """A number that turns back into the text it was read from, so that a text setting keeps `0123` or `1.10`."""

    text: str

    def __str__(self) -> str:
        return self.text


class _SpelledInt(_Spelled, int): ...


class _SpelledFloat(_Spelled, float): ...


def scalar(node: yaml.ScalarNode) -> Any:
    """Construct a scalar's value. A number remembers how it was spelled."""
    value = yaml.constructor.SafeConstructor().construct_object(node, deep=True)
    if type(value) in (int, float) and str(value) != node.value:
        value = _SpelledInt(value) if isinstance(value, int) else _SpelledFloat(value)
        value.text = node.value
    return value
