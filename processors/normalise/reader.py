"""Applies a mapping to a view."""

from typing import Any

from ...pipeline.memo import Memo
from ...pipeline.values import Attributes
from ...pipeline.view import View
from .content import ContentReader, Sides
from .fields import apply_fields
from .layout import Layout
from .rules import Mapping

_LAYOUT_MEMORY = 16 * 2**20
_BYTES_PER_KEY = 300
_RESOURCE_FIELDS = ("session", "user", "project")


class Reader:
    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        self._layouts: Memo[tuple[str, ...], Layout] = Memo(_LAYOUT_MEMORY)
        self._content = ContentReader()
        self._resource: tuple[Attributes, dict[str, Any]] = {}, {}

    def read(self, view: View) -> None:
        step, attributes = view.step, view.attributes
        layout = self._layout(attributes)
        found = layout.fields(attributes)
        if inherited := self._inherited(view.resource):
            found = inherited | found
        apply_fields(view, found)

        kind = layout.kind(attributes, step.name)
        if kind == "embedding":
            return
        if step.event:
            step.kind = kind or "llm"
            view.set_messages(*self._event_content(view, step.name, attributes))
            return
        step.kind = kind or "other"
        if step.kind != "tool":
            step.tool = step.call_id = ""
        if step.kind == "tool" and not step.tool:
            step.tool = step.name.removeprefix("execute_tool ")
        inputs, outputs = self._content.take(layout, attributes, step) if layout.content else ([], [])
        if view.events and not (inputs and outputs):
            told = [self._event_content(view, event.name, event.attributes) for event in view.events]
            inputs = inputs or [message for each, _ in told for message in each]
            outputs = outputs or [message for _, each in told for message in each]
        if inputs or outputs:
            view.set_messages(inputs, outputs)

    def _event_content(self, view: View, name: str, attributes: Attributes) -> Sides:
        if role := self._mapping.events.get(name):
            return self._content.take_message_event(role, attributes)
        return self._content.take(self._layout(attributes), attributes, view.step)

    def _layout(self, attributes: Attributes) -> Layout:
        keys = tuple(attributes)
        known = self._layouts.get(keys)
        return known or self._layouts.keep(keys, Layout(self._mapping, attributes), len(keys) * _BYTES_PER_KEY)

    def _inherited(self, resource: Attributes) -> dict[str, Any]:
        if resource is not self._resource[0]:
            found = self._layout(resource).fields(resource)
            self._resource = resource, {name: found[name] for name in _RESOURCE_FIELDS if name in found}
        return self._resource[1]
