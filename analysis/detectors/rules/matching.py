"""Matches spans against a rule's condition. Tests of content and attributes run as signals, when a span arrives."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import translate
from typing import Any

from xxhash import xxh32_hexdigest

from capybara_collector.analysis.detectors.rules.settings import Condition
from capybara_collector.analysis.signals import BodySignal, Lens, Reading, Signal, SpanSignal
from capybara_collector.analysis.text.spacing import plain_spaces
from capybara_collector.pipeline.model import Role, Step
from capybara_collector.pipeline.view import View

Test = Callable[[Step], object]

_GIVEN: tuple[Role, ...] = ("system", "user", "call", "result", "document", "input")
_PRODUCED: tuple[Role, ...] = ("assistant", "call", "result", "document", "output")


class Matcher:
    """A rule's condition, compiled to a predicate on steps. `signals` lists the signals that it needs."""

    def __init__(self, condition: Condition) -> None:
        self.signals: list[Signal] = []
        self._tests = list(self._compile(condition))

    def __call__(self, step: Step) -> bool:
        return all(test(step) for test in self._tests)

    def _compile(self, condition: Condition) -> Iterator[Test]:
        if condition.kind:
            yield lambda step: step.kind == condition.kind
        for field in ("tool", "name", "model", "service"):
            if names := getattr(condition, field):
                yield _is_named(field, names)
        if condition.status:
            yield lambda step: step.failed == (condition.status == "error")
        if (seconds := condition.duration_over) is not None:
            yield lambda step: step.end - step.start > seconds * 1e9
        if (tokens := condition.tokens_over) is not None:
            yield lambda step: step.usage and step.usage.input + step.usage.output > tokens
        if (usd := condition.cost_usd_over) is not None:
            yield lambda step: step.cost and step.cost.total > usd
        if condition.attributes:
            self.signals.append(attributes := _has_attributes(condition.attributes))
            yield attributes.of
        if condition.input:
            self.signals.append(given := _holds(condition.input, _GIVEN))
            # A turn's inputs begin with the previous turn's tool calls, which must not match again.
            yield lambda step: any(given.of(each) for each in step.inputs if (step.kind, each.role) != ("llm", "call"))
        if condition.output:
            self.signals.append(produced := _holds(condition.output, _PRODUCED))
            yield lambda step: any(map(produced.of, step.outputs))


def _any_of(names: Iterable[str]) -> Callable[[str], object]:
    match = re.compile("|".join(translate(plain_spaces(name)) for name in names)).match
    return lambda value: match(plain_spaces(value))


def _is_named(field: str, names: Iterable[str]) -> Test:
    match = _any_of(names)
    return lambda step: (value := getattr(step, field)) and match(value)


def _signal_name(question: object) -> str:
    """A signal name derived from the condition, so that a stored result is not reused after the rule is edited."""
    return f"rule.{xxh32_hexdigest(repr(question).encode())}"


def _has_attributes(wanted: Mapping[str, tuple[str, ...]]) -> SpanSignal[bool]:
    patterns = {plain_spaces(key): _any_of(names) for key, names in wanted.items()}

    def extract(view: View, _: Lens) -> bool:
        return all(
            any(map(match, _texts(view.attributes.get(key, view.resource.get(key))))) for key, match in patterns.items()
        )

    return SpanSignal(_signal_name(sorted(wanted.items())), extract)


def _holds(pattern: str, roles: tuple[Role, ...]) -> BodySignal[bool]:
    search = re.compile(pattern).search

    def extract(reading: Reading) -> bool:
        # Values are also searched alone, free of JSON's quotes and escapes.
        return bool(search(reading.text)) or any(map(search, _texts(reading.json)))

    return BodySignal(_signal_name((pattern, roles)), roles, extract)


def _texts(value: Any) -> Iterator[str]:
    """Every scalar in a value, as YAML would spell it."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list | tuple):
            pending += value.values() if isinstance(value, dict) else value
        elif value is not None:
            yield str(value).lower() if isinstance(value, bool) else str(value)
