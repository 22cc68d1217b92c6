"""Finds components, detectors and formats by entry point, and imports one only when it is asked for."""

from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, distributions
from typing import Literal

Group = Literal["receivers", "processors", "exporters", "extensions", "detectors", "formats"]


def installed(group: Group) -> dict[str, EntryPoint]:
    """The entry points of one kind of component, by name."""
    return by_group()[f"capybara.{group}"]


@cache
def by_group() -> dict[str, dict[str, EntryPoint]]:
    """Every installed entry point, by group and name. Cached, because a search opens a file of every package."""
    groups: dict[str, dict[str, EntryPoint]] = defaultdict(dict)
    points = [point for package in distributions() for point in package.entry_points]
    for point in sorted(points, key=lambda point: point.name):
        groups[point.group].setdefault(point.name, point)
    return groups
