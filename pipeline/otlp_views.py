"""Builds views from OTLP spans and log records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK, Span, Status
from xxhash import xxh3_64_intdigest

from capybara_collector.pipeline import scores
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.values import INT64_MAX, Attributes, to_dict, to_python
from capybara_collector.pipeline.view import Event, Link, View

_ERROR = Status.STATUS_CODE_ERROR
_NO_ID = bytes(8)
# Enough to break a tie, and too few bits to say much about content that is later dropped.
_DIGEST_MASK = 2**31 - 1


def digest_of(wire: bytes) -> int:
    """A short hash of a serialised span or log record, which tells its versions apart."""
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
    """Yield a view of each log record that belongs to a span, and is no score."""
    service, version = _service(resource)
    same_tick: Counter[tuple[str, int]] = Counter()
    for record in records:
        if not (any(record.trace_id) and any(record.span_id)):
            continue
        wire, span, attributes = record.SerializeToString(), record.span_id.hex(), to_dict(record.attributes)
        if scores.MARKER in wire and scores.is_score_record(record):
            continue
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
