"""A checked configuration: all that the engine needs to run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from .batch import DataType
from .component import Component, Exporter, Processor, Receiver
from .settings import Settings

C = TypeVar("C", bound=Component[Any])


@dataclass(frozen=True)
class ComponentPlan(Generic[C]):
    id: str  # type[/name]
    type: type[C]
    settings: Settings


@dataclass(frozen=True)
class PipelinePlan:
    data_type: DataType
    name: str  # after the slash; empty for plain `traces`
    receivers: tuple[ComponentPlan[Receiver[Any]], ...]
    processors: tuple[ComponentPlan[Processor[Any]], ...]
    exporters: tuple[ComponentPlan[Exporter[Any]], ...]


@dataclass(frozen=True)
class Plan:
    pipelines: tuple[PipelinePlan, ...]
    state_dir: Path
