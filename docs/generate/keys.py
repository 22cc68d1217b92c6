"""Tables of keys, from the settings models.

A page asks for one with `<!-- keys of MODULE:CLASS -->` and `<!-- end of keys -->`, and what stands between the two
is replaced. That is then the model's one table: where another model holds or extends it, a link leads there.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import yaml
from pydantic import BaseModel

from capybara_collector.pipeline.config.descriptions import adapter, default, meaning
from docs.generate.markdown import described, either, filled, link, marked, table

Model = type[BaseModel]

MARKED = marked("keys")
_TYPES = {"string": "text", "object": "mapping", "path": "path", "duration": "duration", "password": "secret"}


class Home(NamedTuple):
    page: Path
    heading: str  # the one that its table stands under, unless that is the page's title

    def link_from(self, page: Path) -> str:
        return link(self.heading or self.page.parent.name, page, *self)


class Tables:
    def __init__(self, texts: dict[Path, str], homes: dict[Model, Home]) -> None:
        self.homes = dict(homes)
        for page, text in texts.items():
            for mark in MARKED.finditer(text):
                headings = re.findall(r"^##+ (.*)", text[: mark.start()], re.MULTILINE)
                home = Home(page, headings[-1] if headings else "")
                if self.homes.setdefault(_named(mark[2]), home) != home:
                    raise ValueError(f"the keys of {mark[2]} stand twice, the second time in {page}")

    def fill(self, page: Path, text: str) -> str:
        return filled(text, MARKED, lambda name: self.of(_named(name), page))

    def of(self, model: Model, page: Path) -> str:
        keys = table(["Key", "Type", "Default", "Meaning"], self._rows(model, "", page, {}))
        return "\n\n".join(filter(None, [keys, self._inherited(model, page)]))

    def _rows(self, model: Model, prefix: str, page: Path, shown: dict[Model, str]) -> Iterator[list[str]]:
        base = self._base(model)
        for name, field in model.model_fields.items():
            if base and name in base.model_fields and not _declared(name, model, base):
                continue
            key, text = prefix + (field.alias or name), meaning(model, name)
            described(f"{name} of {model.__module__}:{model.__name__}", text)
            step, inner = next(_blocks(field.annotation), ("", None))
            below: Iterator[list[str]] = iter(())
            if inner in self.homes:
                text += f" Its keys are under {self.homes[inner].link_from(page)}."
            elif inner in shown:
                text += f" It has the keys of `{shown[inner]}`."
            elif inner:
                shown[inner] = key
                text = f"{text} {self._inherited(inner, page)}".strip()
                below = self._rows(inner, f"{key}{step}.", page, shown)
            yield [
                f"`{key}`",
                _type_of(model, name),
                "required" if field.is_required() else _default(model, name),
                text,
            ]
            yield from below

    def _base(self, model: Model) -> Model | None:
        return next((each for each in model.__mro__[1:] if each in self.homes), None)

    def _inherited(self, model: Model, page: Path) -> str:
        base = self._base(model)
        return f"It also takes the keys under {self.homes[base].link_from(page)}." if base else ""


def _named(name: str) -> Model:
    try:
        model: Model = pkgutil.resolve_name(f"capybara_collector.{name}")
    except (ImportError, AttributeError) as error:
        raise LookupError(f"a page asks for the keys of {name}, which is not there") from error
    return model


def _declared(name: str, model: Model, base: Model) -> bool:
    return any(name in inspect.get_annotations(each) for each in model.__mro__[: model.__mro__.index(base)])


def _blocks(annotation: Any, step: str = "") -> Iterator[tuple[str, Model]]:
    """The models in a type, each with how a key's path goes on through the lists and mappings around it."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield step, annotation
    for member in get_args(annotation):
        yield from _blocks(member, step + {dict: ".NAME", list: "[]", tuple: "[]"}.get(get_origin(annotation), ""))


def _default(model: Model, name: str) -> str:
    value = default(model, name)
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{_spelled(value)}`"


def _spelled(value: Any) -> str:
    if isinstance(value, str):
        return value or '""'
    return yaml.safe_dump(value, default_flow_style=True, width=1000).partition("\n")[0]


def _type_of(model: Model, name: str) -> str:
    schema = adapter(model, name).json_schema()
    return _type(schema, schema.get("$defs", {})) or "mapping"


def _type(schema: dict[str, Any], definitions: dict[str, Any]) -> str:
    if "$ref" in schema:
        return _type(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        members = [_type(each, definitions) for each in schema["anyOf"] if each.get("type") != "null"]
        return either(list(dict.fromkeys(members)))
    if schema.keys() & {"enum", "const"}:
        return either([f"`{_spelled(each)}`" for each in schema.get("enum") or [schema["const"]] if each != ""])
    match kind := schema.get("type", ""):
        case "object" if isinstance(values := schema.get("additionalProperties"), dict) and "enum" in values:
            return f"mapping to {_type(values, definitions)}"
        case "array":
            return "list"
        case "integer" | "number":
            return f"{kind}{_range(schema)}"
        case _:
            return _TYPES.get(schema.get("format", ""), _TYPES.get(kind, kind))


def _range(schema: dict[str, Any]) -> str:
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    limits = [f"{sign}\N{NO-BREAK SPACE}{schema[key]:.15g}" for key, sign in signs.items() if key in schema]
    return " " * bool(limits) + ", ".join(limits)
