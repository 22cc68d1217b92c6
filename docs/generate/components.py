"""The list of components and detectors. It holds the keys of those whose own page has no table of them."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from capybara_collector.analysis.detector import DetectorSettings
from capybara_collector.analysis.detector_set import PanelSettings
from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.config.descriptions import meaning, summary
from capybara_collector.pipeline.config.layout import GROUPS
from capybara_collector.pipeline.config.planning import canonical_name
from capybara_collector.pipeline.discovery import Group, installed
from docs.generate.keys import Home, Model, Tables
from docs.generate.markdown import NOTICE, ROOT, described, link, table

PAGE = ROOT / "docs/components.md"
OPENING = (
    "Each name leads to its keys and their defaults. `capybara components` lists what is installed, third parties' too."
    " [Configuration](configuration.md) has the keys under `service`."
)


# The list of detectors stands for the keys under `detectors`.
HOMES: dict[Model, Home] = {PanelSettings: Home(PAGE, "Detectors")}


def reference(tables: Tables) -> str:
    parts = [NOTICE, "# Component reference", OPENING]
    for group in (*GROUPS, "detectors"):
        parts += [f"## {group.capitalize()}", *_section(group, tables)]
    return "\n\n".join(parts) + "\n"


def _section(group: Group, tables: Tables) -> Iterator[str]:
    rows, homeless = [], []
    for name, point in installed(group).items():
        if canonical_name(group, name) != name:
            continue
        cls = point.load()
        model: Model = cls.settings_type
        if model in tables.homes and model is not DetectorSettings:
            home = tables.homes[model]
        elif model is DetectorSettings or not model.model_fields:
            home = _own_section(group, name, cls)
        else:
            home = Home(PAGE, f"`{name}` {group[:-1]}")
            homeless += [f"### {home.heading}", tables.of(model, PAGE)]
        rows.append([link(f"`{name}`", PAGE, *home), _about(group, name, cls)])
    yield table(["Type", "Fires when" if group == "detectors" else "Does"], rows)
    if group == "detectors":
        yield f"Each also takes the keys under {tables.homes[DetectorSettings].link_from(PAGE)}."
    yield from homeless


def _about(group: Group, name: str, cls: type[Any]) -> str:
    if group == "detectors":
        return described(f"the detector {name}", meaning(PanelSettings, name)).rstrip(".")
    older = [f"`{each}`" for each in installed(group) if each != name and canonical_name(group, each) == name]
    sentences = [described(f"the {group[:-1]} {name}", summary(cls)), *(f"Its older name is {each}." for each in older)]
    if 0 < len(cls.data_types) < len(DataType):
        sentences.append(f"For {' and '.join(each for each in DataType if each in cls.data_types)} only.")
    return " ".join(sentences)


def _own_section(group: Group, name: str, cls: type[Any]) -> Home:
    """Where a component or detector that has no keys of its own is documented."""
    if group == "detectors":
        return Home(ROOT / "docs/detectors.md", f"`{name}`")
    return Home(Path(inspect.getfile(cls)).resolve().with_name("README.md"), "")
