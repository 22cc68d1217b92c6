"""Applies mapping rules to each span's view."""

import re
from collections.abc import Sequence
from functools import lru_cache
from operator import methodcaller
from typing import Any

from capybara_collector.analysis.calls.billing_elsewhere import PAID_SEARCH
from capybara_collector.analysis.calls.inferred import INFERRED
from capybara_collector.pipeline.values import Attributes
from capybara_collector.pipeline.view import View
from capybara_collector.processors.normalise.content import ContentReader, Sides
from capybara_collector.processors.normalise.fields import apply_fields, finish_of
from capybara_collector.processors.normalise.matching import RuleMatcher
from capybara_collector.processors.normalise.rules import Mapping, combine
from capybara_collector.processors.normalise.usage import read_usage
from capybara_collector.processors.normalise.usage.models import read_models
from capybara_collector.processors.normalise.usage.searches import is_paid_search

_RESOURCE_FIELDS = ("session", "user", "project")

# In a span's name: the operation before the tool, or the Python method after it.
_AROUND_TOOL_NAME = re.compile(r"^(?:execute_tool|tools/call) |\.(?:__call__|acall)$")


class SpanNormaliser:
    """Fills in a view's kind, fields and messages from its attributes and events."""

    def __init__(self, mappings: Sequence[Mapping]) -> None:
        """Earlier mappings win."""
        self._mappings = mappings
        self._prefixes = tuple(prefix for mapping in mappings for prefix in mapping.only_for)
        self._is_namespaced = lru_cache(4096)(methodcaller("startswith", self._prefixes))
        self._general = RuleMatcher(combine([mapping for mapping in mappings if not mapping.only_for]))
        self._scoped: dict[tuple[int, ...], RuleMatcher] = {}
        self._content = ContentReader()
        self._resource: tuple[Attributes, dict[str, Any]] = {}, {}

    def read(self, view: View) -> None:
        step, attributes = view.step, view.attributes
        # Some files leave out the scope. An attribute in the library's namespace then stands for it.
        scope = step.scope or next(filter(self._is_namespaced, attributes), "")
        is_scoped = step.name.startswith(self._prefixes) or scope.startswith(self._prefixes)
        matcher = self._matcher_for(step.name, scope) if is_scoped else self._general
        if view.events:
            _lift_attributes(view, matcher.mapping.attribute_events)
        rules = matcher.of(attributes)
        kind, content = rules.kind(attributes, step.name) or ("llm" if step.event else None), rules.content
        inferred = None if kind else rules.infer(attributes, step.is_root)
        kind = kind or (inferred.kind if inferred else "other")
        found = rules.fields(attributes, kind in ("llm", "embedding"))
        if inferred:
            found, content = inferred.fields | found, inferred.content | content
            step.signals[INFERRED] = True
        elif not (content or step.event) and (kind == "llm" or kind == "tool"):
            content = rules.shapes(attributes).content_of(kind, attributes)
        if inherited := self._inherited(view.resource):
            found = inherited | found
        apply_fields(view, found)
        if kind == "token_count":
            return
        if step.model:
            read_models(step, [get(attributes) for get in rules.models], rules.usage.parameters, attributes)
        read_usage(step, found, rules.usage, attributes, kind in ("llm", "embedding"))
        if kind == "embedding":
            return
        step.kind = kind
        if step.event:
            sides = self._event_content(view, matcher, step.name, attributes)
            view.set_messages(*self._content.with_plain_text(step, *sides))
            return

        if kind != "tool":
            step.tool = step.call_id = ""
        elif not step.tool:
            step.tool = _AROUND_TOOL_NAME.sub("", step.name)
        if step.call_id and is_paid_search(step.tool, step.call_id, attributes.values()):
            step.signals[PAID_SEARCH] = True
        inputs, outputs = self._content.take(content, attributes, view) if content else ([], [])
        if view.events and not (inputs and outputs):
            from_events = [self._event_content(view, matcher, event.name, event.attributes) for event in view.events]
            inputs = inputs or [message for each, _ in from_events for message in each]
            outputs = outputs or [message for _, each in from_events for message in each]
        if inputs or outputs:
            view.set_messages(*self._content.with_plain_text(step, inputs, outputs))

    def _event_content(self, view: View, matcher: RuleMatcher, name: str, attributes: Attributes) -> Sides:
        step, rules = view.step, matcher.of(attributes)
        if step.kind == "llm" and not step.finish:
            step.finish = finish_of(attributes.get("finish_reason") or rules.fields(attributes).get("finish"))
        if role := matcher.mapping.events.get(name):
            return self._content.take_message_event(role, attributes, view)
        return self._content.take(rules.content, attributes, view)

    def _matcher_for(self, name: str, scope: str) -> RuleMatcher:
        chosen = tuple(
            position
            for position, mapping in enumerate(self._mappings)
            if not mapping.only_for or name.startswith(mapping.only_for) or scope.startswith(mapping.only_for)
        )
        if chosen not in self._scoped:
            self._scoped[chosen] = RuleMatcher(combine([self._mappings[position] for position in chosen]))
        return self._scoped[chosen]

    def _inherited(self, resource: Attributes) -> dict[str, Any]:
        if resource is not self._resource[0]:
            found = self._general.of(resource).fields(resource)
            self._resource = resource, {name: found[name] for name in _RESOURCE_FIELDS if name in found}
        return self._resource[1]


def _lift_attributes(view: View, names: tuple[str, ...]) -> None:
    """Move the attributes of the events with these names to the span."""
    for event in view.events:
        if (name := event.attributes.get("event.name", event.name)) in names:
            view.attributes.update({f"{name}.{key}": value for key, value in event.attributes.items()})
            event.attributes.clear()
