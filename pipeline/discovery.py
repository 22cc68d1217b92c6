"""Finds components and detectors by entry point, and imports one only when it is asked for."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Literal

Group = Literal["receivers", "processors", "exporters", "extensions", "detectors"]


@cache
def installed(group: Group) -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group=f"capybara.{group}"))}
