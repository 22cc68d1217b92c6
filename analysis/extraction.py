"""Runs extractors over views: each distinct body once."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ..pipeline.model import Body
from ..pipeline.view import View
from .signals import IDENTITY, BodySignal, Lens, Reading, Signal, SpanSignal

log = logging.getLogger("capybara.detect")


class Extraction:
    def __init__(self, signals: Iterable[Signal], lens: Lens) -> None:
        self._lens = lens
        self._by_role: dict[str, list[BodySignal[Any]]] = defaultdict(list)
        self._of_spans: list[SpanSignal[Any]] = []
        for signal in {signal.name: signal for signal in (IDENTITY, *signals)}.values():
            if isinstance(signal, SpanSignal):
                self._of_spans.append(signal)
            else:
                for role in signal.roles:
                    self._by_role[role].append(signal)

    def inspect(self, view: View) -> None:
        for messages in (view.inputs, view.outputs):
            for message in messages:
                if not message.body.inspected:
                    self.inspect_body(message.body)
        for signal in self._of_spans:
            try:
                if value := signal.extract(view, self._lens):
                    view.step.signals[signal.name] = value
            except Exception as error:
                _report(signal, error)

    def inspect_body(self, body: Body) -> None:
        body.inspected = True
        if body.text is None:
            return
        reading = Reading(body.role, body.text, body.key, self._lens)
        for signal in self._by_role[body.role]:
            try:
                if value := signal.extract(reading):
                    body.signals[signal.name] = value
            except Exception as error:
                _report(signal, error)


def _report(signal: Signal, error: Exception) -> None:
    # A fault in one extractor, perhaps a third party's, must not cost the batch.
    log.error("the extractor %r failed with %s", signal.name, type(error).__name__)
