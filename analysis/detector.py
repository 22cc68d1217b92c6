"""The contract that every detector keeps, ours and third parties' alike."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import ClassVar, Generic, NamedTuple, TypeVar

from capybara_collector.analysis.memory import Memory
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import Signal
from capybara_collector.analysis.text.spacing import plain_spaces
from capybara_collector.pipeline.model import Severity, Step
from capybara_collector.pipeline.settings import Settings


class DetectorSettings(Settings):
    enabled: bool = True
    """When off, it raises nothing."""
    severity: Severity | None = None
    """Replaces the detector's own."""
    ignore_tools: tuple[str, ...] = ()
    """Tools to stay silent about. `*` stands for any text."""
    ignore_services: tuple[str, ...] = ()
    """Services to stay silent about. `*` stands for any text."""

    def silences(self, flag: "Flag") -> bool:
        lists = ((flag.tool, self.ignore_tools), (flag.step.service, self.ignore_services))
        pairs = ((name, pattern) for name, patterns in lists if name for pattern in patterns)
        return any(fnmatchcase(plain_spaces(name), plain_spaces(pattern)) for name, pattern in pairs)


S = TypeVar("S", bound=DetectorSettings)


class Flag(NamedTuple):
    """What a detector found. None of its text may be content, but for quotes that a signal holds."""

    step: Step  # the span at fault
    summary: str  # one line that names the tool and the cause
    tool: str = ""
    rule: str = ""  # tells apart this detector's problems, the same in every run
    evidence: Sequence[Step] = ()
    severity: Severity | None = None  # where it is not the detector's usual one
    type: str = ""  # where it is not the detector's name: one of `Detector.types`


class Detector(ABC, Generic[S]):
    """Its entry point's name, in the group `capybara.detectors`, is the type of its findings."""

    settings_type: ClassVar[type[DetectorSettings]] = DetectorSettings
    severity: ClassVar[Severity] = "warning"
    needs_ending: ClassVar[bool] = False  # it is about the final answer, so it waits until the run seems over
    yields_to: ClassVar[tuple[str, ...]] = ()  # types that tell the same cause better, on the same span and tool
    signals: Sequence[Signal] = ()
    memory: Memory  # set before `judge`, and shared by all detectors

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def types(self, name: str) -> Sequence[str]:
        """Every type that it can raise with these settings, given its entry point's name."""
        return (name,)

    @abstractmethod
    def judge(self, run: Run) -> Iterable[Flag]:
        """Must depend on nothing but the run and `memory`: it is called again whenever the run grows."""
