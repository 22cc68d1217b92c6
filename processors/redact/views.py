"""Applies redaction to a batch's views, so that they match its redacted request."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from operator import attrgetter
from typing import NamedTuple

from capybara_collector.pipeline.caches import BoundedCache
from capybara_collector.pipeline.model import STEP_LABELS, Body, Message
from capybara_collector.pipeline.values import Attributes
from capybara_collector.pipeline.view import Event, Link, View

_labels_of = attrgetter(*STEP_LABELS)
_CACHE_BYTES = 32 << 20


class Policy(NamedTuple):
    """The functions that redact each part of a view."""

    label: Callable[[str, str], str]  # takes the field's name and its text
    content: Callable[[str], str | None]
    attributes: Callable[[Attributes], Attributes]


class ViewEditor:
    """Applies a redaction policy to views, caching the results for repeated messages and labels."""

    def __init__(self, policy: Policy, key: Callable[[], bytes]) -> None:
        self._policy = policy
        self._key = key
        self._messages: BoundedCache[Message, Message] = BoundedCache(_CACHE_BYTES)
        self._bodies: BoundedCache[Body, Body] = BoundedCache(_CACHE_BYTES)
        self._labels: BoundedCache[tuple[str, str], str] = BoundedCache(_CACHE_BYTES >> 3)

    def edit(self, views: Sequence[View], suspect: Callable[[View], bool]) -> None:
        """Redact the views in place. In one that is not `suspect`, only resource and scope values are redacted."""
        policy = self._policy
        old_resource: Attributes | None = None
        for view in views:
            if view.resource is not old_resource:
                old_resource, resource = view.resource, policy.attributes(view.resource)
                shared = resource != old_resource or self._label("scope", view.step.scope) != view.step.scope
            view.resource = resource
            if suspect(view):
                self._edit_labels(view)
                self._edit_attributes(view)
                self._edit_messages(view)
                # Even if the view is unchanged: the encoded span holds more than its view shows.
                view.wire = b""
            elif shared:
                self._edit_labels(view)

    def _edit_labels(self, view: View) -> None:
        known = self._labels.get
        for labelled in zip(STEP_LABELS, _labels_of(view.step), strict=True):
            if (old := labelled[1]) and (new := known(labelled) or self._label(*labelled)) != old:
                setattr(view.step, labelled[0], new)
        if (usage := view.step.usage) and usage.iterations:
            view.step.usage = usage.relabelled(self._label)
        if view.own_run_id:
            view.own_run_id = self._label("own_id", view.own_run_id)

    def _edit_attributes(self, view: View) -> None:
        policy = self._policy
        view.attributes = policy.attributes(view.attributes)
        if view.status_message:
            view.status_message = policy.content(view.status_message) or ""
        if view.events:
            view.events = [
                Event(self._label("name", e.name), e.time, policy.attributes(e.attributes)) for e in view.events
            ]
        if view.links:
            view.links = [Link(link.trace, link.span, policy.attributes(link.attributes)) for link in view.links]

    def _edit_messages(self, view: View) -> None:
        known = self._messages.get
        inputs = [known(message) or self._message(message) for message in view.inputs]
        outputs = [known(message) or self._message(message) for message in view.outputs]
        if inputs != list(view.inputs) or outputs != list(view.outputs):
            view.set_messages(inputs, outputs)

    def _label(self, field: str, text: str) -> str:
        known = self._labels.get((field, text))
        return known or self._labels.keep((field, text), text and self._policy.label(field, text), 2 * len(text))

    def _message(self, old: Message) -> Message:
        body = self._bodies.get(old.body) or self._body(old.body)
        call_id = self._label("document" if old.role == "document" else "call_id", old.call_id)
        name = self._label("tool" if old.role in ("call", "result") else "document", old.name)
        same = body is old.body and call_id == old.call_id and name == old.name
        new = old if same else Message(body, call_id, name, old.failed, old.score)
        return self._messages.keep(old, new, len(old.body.text or ""))

    def _body(self, old: Body) -> Body:
        new = old
        if old.text is not None and (text := self._policy.content(old.text)) != old.text:
            # Keyed, so that whoever holds the store cannot test guesses at what was removed.
            left = b"" if text is None else b"=" + text.encode()
            new = Body(old.role, text, blake2b(old.key + left, key=self._key(), digest_size=16).digest(), old.signals)
            new.inspected = True
        return self._bodies.keep(old, new, len(old.text or ""))
