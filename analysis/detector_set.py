"""Runs all the enabled detectors over a run, and turns their flags into findings."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pydantic import Field, create_model

from capybara_collector.analysis.catalogue import DESCRIPTIONS
from capybara_collector.analysis.detector import Detector, Flag
from capybara_collector.analysis.memory import Memory
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import Signal
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.settings import Settings

log = logging.getLogger("capybara.detect")

_TYPES: dict[str, type[Detector[Any]]] = {name: point.load() for name, point in installed("detectors").items()}

if TYPE_CHECKING:
    PanelSettings = Settings
else:
    PanelSettings = create_model(
        "Detectors",
        __base__=Settings,
        **{
            name: (cls.settings_type, Field(cls.settings_type(), description=DESCRIPTIONS.get(name, cls.__doc__)))
            for name, cls in _TYPES.items()
        },
    )


class DetectorSet:
    """The enabled detectors, with the memory that they share. `only` narrows them to those names."""

    def __init__(
        self, settings: PanelSettings, memory: Memory | None = None, only: Sequence[str] | None = None
    ) -> None:
        self.memory = memory or Memory()
        self._detectors = {
            name: _TYPES[name](own) for name, own in settings if own.enabled and (not only or name in only)
        }
        for detector in self._detectors.values():
            detector.memory = self.memory

    @property
    def signals(self) -> list[Signal]:
        return [signal for detector in self._detectors.values() for signal in detector.signals]

    @property
    def types(self) -> list[str]:
        """Every type of finding that can be raised with these settings."""
        return [type_ for name, detector in self._detectors.items() for type_ in detector.types(name)]

    def judge(self, trace: str, run: Run, ended: bool) -> list[Finding]:
        """The run's findings, less those that are silenced or yield to a more specific one."""
        if not run.is_agent_run:
            return []
        self.memory.begin_run(trace, run.tree.steps[0].start)
        if not (flags := self._flags(trace, run, ended)):
            return []
        causes = {(flag.type or name, flag.step.span, flag.tool) for name, raised in flags.items() for flag in raised}
        found: dict[str, Finding] = {}
        for name, raised in flags.items():
            detector = self._detectors[name]
            for flag in raised:
                superseded = any((better, flag.step.span, flag.tool) in causes for better in detector.yields_to)
                if not superseded and not detector.settings.silences(flag):
                    finding = _finding(trace, name, detector, flag)
                    found.setdefault(finding.id, finding)
        cited = {(each.type, span, each.tool) for each in found.values() for span in each.evidence}
        cited.update((each.type, each.span, each.tool) for each in found.values())
        return [each for each in found.values() if not self._is_explained(each, cited)]

    def _is_explained(self, finding: Finding, cited: set[tuple[str, str, str]]) -> bool:
        types = detector.explained_by if (detector := self._detectors.get(finding.type)) else ()
        return any((each, span, finding.tool) in cited for each in types for span in (finding.span, *finding.evidence))

    def _flags(self, trace: str, run: Run, ended: bool) -> dict[str, list[Flag]]:
        flags: dict[str, list[Flag]] = defaultdict(list)
        for name, detector in self._detectors.items():
            if ended or not detector.needs_ending:
                try:
                    for flag in detector.judge(run):
                        flags[name].append(flag)
                except Exception as error:
                    # A fault in one detector, perhaps a third party's, must not silence the others.
                    log.error("the detector %r failed on run %s with %s", name, trace, type(error).__name__)
        return flags


def _finding(trace: str, name: str, detector: Detector[Any], flag: Flag) -> Finding:
    step = flag.step
    return Finding(
        trace=trace,
        span=step.span,
        type=flag.type or name,
        severity=detector.settings.severity or flag.severity or detector.severity,
        summary=flag.summary,
        time=step.end,
        service=step.service,
        version=step.version,
        tool=flag.tool,
        rule=flag.rule,
        evidence=tuple(dict.fromkeys(each.span for each in flag.evidence if each.span != step.span)),
        wasted_usd=flag.wasted_usd,
    )
