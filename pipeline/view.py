"""A span or log event as plain Python, ready for `normalise` to say what it means."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK, Span, Status
from xxhash import xxh3_64_intdigest

from capybara_collector.pipeline.model import Message, Step, recent
from capybara_collector.pipeline.values import INT64_MAX, Attributes, to_dict, to_python

_ERROR = Status.STATUS_CODE_ERROR
_NO_ID = bytes(8)
# Enough to break a tie, and too few bits to say much about content that is later dropped.
_DIGEST_MASK = 2**31 - 1


class Event(Struct, array_like=True, gc=False):
    name: str
    time: int
    attributes: Attributes


class Link(Struct, array_like=True, gc=False):
    trace: str
    span: str
    attributes: Attributes


class View(Struct, gc=False):
    """All that stores and detectors know of a span. `redact` keeps it in step with the request."""

    trace: str  # in hex
    step: Step
    resource: Attributes  # shared by the views of one scope: replace it, never change it
    attributes: Attributes  # less those that became messages. A log record's body is under `body`
    wire: bytes  # the span as it came, for scanning. Emptied by `redact`
    status_message: str = ""
    events: Sequence[Event] = ()
    links: Sequence[Link] = ()
    dropped_attributes: int = 0
    own_run_id: str = ""  # the id that a file or log gave this run
    inputs: Sequence[Message] = ()
    outputs: Sequence[Message] = ()

    def set_messages(self, inputs: Sequence[Message], outputs: Sequence[Message]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self.step.inputs = [message.cue for message in recent(inputs)]
        self.step.outputs = [message.cue for message in outputs]


def digest_of(wire: bytes) -> int:
    return xxh3_64_intdigest(wire) & _DIGEST_MASK


def _service(resource: Attributes) -> tuple[str, str]:
    return str(resource.get("service.name") or ""), str(resource.get("service.version") or "")


def span_views(spans: Iterable[Span], resource: Attributes, scope: str) -> Iterator[View]:
    service, version = _service(resource)
    for span in spans:
        wire, own, parent, status = span.SerializeToString(), span.span_id, span.parent_span_id, span.status
        start, end = span.start_time_unix_nano, span.end_time_unix_nano
        if not 0 < start <= end <= INT64_MAX:
            start = min(start or end, INT64_MAX)
            end = min(max(start, end), INT64_MAX)
        step = Step(
            own.hex(),
            "" if parent in (own, _NO_ID) else parent.hex(),
            span.name,
            start,
            end,
            status.code == _ERROR,
            digest_of(wire),
            False,
            span.flags & SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK != 0,
            service,
            version,
            scope,
        )
        view = View(span.trace_id.hex(), step, resource, to_dict(span.attributes), wire, status.message)
        view.dropped_attributes = span.dropped_attributes_count
        if span.events:
            view.events = [Event(e.name, e.time_unix_nano, to_dict(e.attributes)) for e in span.events]
        if span.links:
            view.links = [Link(k.trace_id.hex(), k.span_id.hex(), to_dict(k.attributes)) for k in span.links]
        yield view


def event_views(records: Iterable[LogRecord], resource: Attributes, scope: str) -> Iterator[View]:
    service, version = _service(resource)
    same_tick: Counter[tuple[str, int]] = Counter()
    for record in records:
        if not (any(record.trace_id) and any(record.span_id)):
            continue
        wire, span, attributes = record.SerializeToString(), record.span_id.hex(), to_dict(record.attributes)
        tick = record.time_unix_nano or record.observed_time_unix_nano
        # A coarse clock gives a whole conversation one time; the order of the records then decides.
        time = min(tick + same_tick[span, tick], INT64_MAX)
        same_tick[span, tick] += 1
        if (body := to_python(record.body)) is not None:
            attributes["body"] = body
        name = record.event_name or str(attributes.get("event.name") or "")
        digest = digest_of(wire)
        step = Step(span, "", name, time, time, False, digest, True, False, service, version, scope)
        yield View(record.trace_id.hex(), step, resource, attributes, wire)
