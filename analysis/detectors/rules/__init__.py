"""`rules`: findings that users define in YAML, matching a span's fields or a sequence of calls."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.detector import Detector, Flag
from capybara_collector.analysis.detectors.rules.matching import Matcher
from capybara_collector.analysis.detectors.rules.settings import Rule, RulesSettings
from capybara_collector.analysis.run import Run
from capybara_collector.pipeline.model import Step


class _Subject(NamedTuple):
    facts: Step  # what rules are tested against
    step: Step  # the span that shows it


class Rules(Detector[RulesSettings]):
    """A span, or a sequence of calls, matches one of your own rules."""

    settings_type = RulesSettings

    def __init__(self, settings: RulesSettings) -> None:
        super().__init__(settings)
        self._rules = [
            (rule, [Matcher(condition) for condition in rule.sequence or (rule.when,) if condition])
            for rule in settings.define
        ]
        self.signals = [signal for _, matchers in self._rules for matcher in matchers for signal in matcher.signals]

    def types(self, name: str) -> Sequence[str]:
        return [rule.name for rule in self.settings.define]

    def judge(self, run: Run) -> Iterator[Flag]:
        subjects = _subjects(run) if self._rules else []
        for rule, matchers in self._rules:
            met: list[_Subject] = []
            for subject in subjects:
                if matchers[len(met)](subject.facts):
                    met.append(subject)
                    if len(met) == len(matchers):
                        yield _flag(rule, met)
                        met = []


def _subjects(run: Run) -> list[_Subject]:
    """What rules are tested against, in time order: each call once, and every span that is not part of a call."""
    calls = [*run.llm_calls, *run.retrievals]
    described = {span for call in (*calls, *(each.call for each in run.tool_calls)) if call for span in call.spans}
    steps = [call.step for call in calls] + [step for step in run.tree.steps if step.span not in described]
    subjects = [_Subject(step, step) for step in steps] + [_Subject(_facts(call), call.step) for call in run.tool_calls]
    return sorted(subjects, key=lambda subject: subject.facts.start)


def _facts(call: ToolCall) -> Step:
    own = call.call.step if call.call else Step("", "", call.tool, call.time, call.time, service=call.step.service)
    return replace(
        own,
        kind="tool",
        tool=call.tool,
        failed=call.failed,
        inputs=[call.arguments] if call.arguments else own.inputs,
        outputs=[call.result] if call.result else own.outputs,
    )


def _flag(rule: Rule, met: list[_Subject]) -> Flag:
    where = ", then ".join(facts.tool or facts.model or f"{facts.kind} span" for facts, _ in met)
    message = " ".join(rule.message.split()) or f"matches the rule {rule.name}"
    facts, step = met[-1]
    evidence = [subject.step for subject in met[:-1]]
    return Flag(step, f"{where}: {message}", facts.tool, "", evidence, rule.severity, rule.name)
