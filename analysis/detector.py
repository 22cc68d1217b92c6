"""The base class, settings and result type for detectors, both built-in and third-party."""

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
    """The settings that every detector has. Subclass it to add your own."""

    enabled: bool = True
    """Set to false to turn the detector off."""
    severity: Severity | None = None
    """Overrides the severity of the detector's findings."""
    ignore_tools: tuple[str, ...] = ()
    """Report no findings about these tools. `*` matches any text."""
    ignore_services: tuple[str, ...] = ()
    """Report no findings about these services. `*` matches any text."""

    def silences(self, flag: "Flag") -> bool:
        """Whether `ignore_tools` or `ignore_services` suppresses this flag."""
        lists = ((flag.tool, self.ignore_tools), (flag.step.service, self.ignore_services))
        pairs = ((name, pattern) for name, patterns in lists if name for pattern in patterns)
        return any(fnmatchcase(plain_spaces(name), plain_spaces(pattern)) for name, pattern in pairs)


S = TypeVar("S", bound=DetectorSettings)


class Flag(NamedTuple):
    """One problem that a detector found, which becomes a finding.

    Its text must not contain trace content, except quotes that a signal took with `Lens.quote`.
    """

    step: Step  # the span at fault
    summary: str  # one line that names the tool and the cause
    tool: str = ""
    rule: str = ""  # distinguishes this detector's kinds of problem; must be stable across runs
    evidence: Sequence[Step] = ()
    severity: Severity | None = None  # overrides the detector's severity
    type: str = ""  # one of `Detector.types`; by default the detector's name
    wasted_usd: float | None = None  # what the problem itself cost, where that is known


def cost_of(steps: Iterable[Step]) -> float | None:
    """What these model calls cost in US dollars, each counted once. None if there are none, or one is unpriced."""
    costs = {step.span: step.cost for step in steps}.values()
    return sum(cost.total for cost in costs if cost) if costs and all(costs) else None


class Detector(ABC, Generic[S]):
    """Base class for detectors, which look for one kind of problem in a run.

    Register it in the entry point group `capybara.detectors`. The entry point's name is the type of its findings.
    """

    settings_type: ClassVar[type[DetectorSettings]] = DetectorSettings
    severity: ClassVar[Severity] = "warning"
    needs_ending: ClassVar[bool] = False  # it checks the final answer, so it waits until the run seems over
    yields_to: ClassVar[tuple[str, ...]] = ()  # types that replace its finding on the same span and tool
    explained_by: ClassVar[tuple[str, ...]] = ()  # types that replace it by citing its span and tool as evidence
    signals: Sequence[Signal] = ()
    memory: Memory  # set before `judge`, and shared by all detectors

    def __init__(self, settings: S) -> None:
        self.settings = settings

    def types(self, name: str) -> Sequence[str]:
        """The finding types that it can raise with these settings. `name` is its entry point's name."""
        return (name,)

    @abstractmethod
    def judge(self, run: Run) -> Iterable[Flag]:
        """Yield a flag for each problem in the run.

        It is called again whenever the run grows, so it must depend only on the run and `memory`.
        """
