"""Extracts signals again from a stored run's text."""

from collections.abc import Sequence

from msgspec.structs import replace
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from capybara_collector.analysis.answers import IS_CODE, WORDING_LENGTH
from capybara_collector.analysis.calls.pairing import READS_AS_RAISED
from capybara_collector.analysis.detectors.secret_leak import HOLDS_SECRETS
from capybara_collector.analysis.extraction import Extraction
from capybara_collector.analysis.signals import IDENTITY
from capybara_collector.analysis.text.exceptions import FAILURE
from capybara_collector.pipeline.model import Body, Message, Signals, Step
from capybara_collector.pipeline.values import to_pairs
from capybara_collector.pipeline.view import View


def reextract(views: Sequence[View], extraction: Extraction) -> list[Step]:
    """The run's steps with freshly extracted signals. Where text was masked or dropped, its stored signals stay."""
    stored = _stored_signals(views)
    old = {message.body.key: message.body for view in views for message in (*view.inputs, *view.outputs)}
    altered = {key for key, body in old.items() if _is_altered(body)}
    new = {key: Body(body.role, body.text, key, _set_by_normalise(stored[key])) for key, body in old.items()}
    extraction.inspect_bodies(new.values())
    # Hashes under two keys never agree, so if the key has changed, new ones must replace the old wherever they can.
    name = IDENTITY.name
    same_key = all(stored[key].get(name) in (None, new[key].signals.get(name)) for key in old.keys() - altered)
    for key, body in new.items():
        if key in altered:
            body.signals = _merged(stored[key], body.signals, same_key)

    def renewed(messages: Sequence[Message]) -> list[Message]:
        return [Message(new[m.body.key], m.call_id, m.name, m.failed, m.score) for m in messages]

    steps = []
    for view in views:
        before = view.step.signals
        fresh = replace(view, step=replace(view.step, signals={}))
        fresh.set_messages(renewed(view.inputs), renewed(view.outputs))
        fresh.wire = b"" if HOLDS_SECRETS.name in before else _wire(fresh)
        extraction.inspect([fresh])
        lost_text = any(message.body.key in altered for message in (*view.inputs, *view.outputs))
        signals = _merged(before, fresh.step.signals, same_key and lost_text)
        if altered and FAILURE.name in before:  # Errors' texts may be gone too. Their hashes meet only each other.
            signals[FAILURE.name] = before[FAILURE.name]
        steps.append(replace(fresh.step, signals=signals))
    return steps


def is_whole(views: Sequence[View]) -> bool:
    """Whether none of the run's messages was masked or dropped, so that no stored signal of theirs is needed."""
    return not any(map(_is_altered, {m.body.key: m.body for v in views for m in (*v.inputs, *v.outputs)}.values()))


def _set_by_normalise(signals: Signals) -> Signals:
    return {name: signals[name] for name in (READS_AS_RAISED, WORDING_LENGTH, IS_CODE) if name in signals}


def _is_altered(body: Body) -> bool:
    return body.text is None or body.key != Body.key_of(body.role, body.text)


def _merged(stored: Signals, fresh: Signals, stored_wins: bool) -> Signals:
    return fresh | stored if stored_wins else stored | fresh


def _stored_signals(views: Sequence[View]) -> dict[bytes, Signals]:
    """By body key. A body is stored once, with the signals of the first run that had it, so this run's own win."""
    signals: dict[bytes, Signals] = {}
    for view in views:
        for outlines, messages in ((view.step.inputs, view.inputs), (view.step.outputs, view.outputs)):
            for message in messages:
                signals.setdefault(message.body.key, message.body.signals)
            for outline, message in zip(reversed(outlines), reversed(messages), strict=False):
                if outline.role == message.role:
                    signals[message.body.key] = outline.signals
    return signals


def _wire(view: View) -> bytes:
    """Rebuild the span's attributes and new messages as protobuf, for the secret scanner."""
    recent = [*view.inputs[len(view.inputs) - len(view.step.inputs) :], *view.outputs]
    texts = [message.body.text for message in recent if message.body.text and message.role != "media"]
    span = Span(attributes=to_pairs(view.attributes | {"content": [*texts, view.status_message]}))
    for event in view.events:
        span.events.add(attributes=to_pairs(event.attributes))
    return span.SerializeToString()
