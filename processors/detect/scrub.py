"""Redacts steps' labels where `redact` comes after `detect`, so that they reach neither its state nor findings."""

from collections.abc import Sequence
from functools import lru_cache

from msgspec.structs import replace

from capybara_collector.pipeline.component import Redactor
from capybara_collector.pipeline.model import STEP_LABELS, MessageOutline, Step


class Scrubber:
    """Returns a copy of a step with its names and ids redacted."""

    def __init__(self, redactors: Sequence[Redactor]) -> None:
        self._redactors = redactors
        self._label = lru_cache(4096)(self._redacted)

    def __call__(self, step: Step) -> Step:
        labels = {field: self._label(field, text) for field in STEP_LABELS if (text := getattr(step, field))}
        if step.usage and step.usage.iterations:
            step = replace(step, usage=step.usage.relabelled(self._label))
        return replace(step, inputs=self._outlines(step.inputs), outputs=self._outlines(step.outputs), **labels)

    def label(self, text: str) -> str:
        """Redact a name that is no field of a step."""
        return self._label("service", text)

    def _outlines(self, outlines: list[MessageOutline]) -> list[MessageOutline]:
        return [
            replace(c, call_id=self._label("call_id", c.call_id), name=self._label("tool", c.name)) for c in outlines
        ]

    def _redacted(self, field: str, text: str) -> str:
        for redactor in self._redactors:
            text = redactor.label(field, text)
        return text
