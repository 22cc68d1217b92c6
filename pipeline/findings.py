"""Converts findings to and from OTLP. A finding is a child of the span at fault, so any backend can show it."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, cast, get_args

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from capybara_collector.pipeline.model import Finding, Severity
from capybara_collector.pipeline.values import INT64_MAX, Attributes, to_dict, to_pairs

SCOPE = "capybara"
SPAN_NAME = "capybara.finding"
PREFIX = "capybara.finding."

_FIELDS = ("type", "severity", "summary", "fingerprint", "tool", "rule", "revision", "withdrawn", "wasted_usd")
_FLAGS = ("replay", "provisional")  # written only if set
_RESOURCE = ("service.name", "service.version", "deployment.environment.name")


def to_request(findings: Sequence[Finding]) -> ExportTraceServiceRequest:
    """Encode findings as an OTLP request, grouped by service, version and environment."""
    request = ExportTraceServiceRequest()
    for origin, found in groupby(sorted(findings, key=_origin), _origin):
        group = request.resource_spans.add()
        resource = zip(_RESOURCE, origin, strict=True)
        group.resource.attributes.extend(to_pairs({key: value for key, value in resource if value}))
        scope = group.scope_spans.add()
        scope.scope.name = SCOPE
        scope.spans.extend(map(_to_span, found))
    return request


def _origin(finding: Finding) -> tuple[str, str, str]:
    return finding.service, finding.version, finding.environment


def _to_span(finding: Finding) -> Span:
    trace = bytes.fromhex(finding.trace)
    return Span(
        trace_id=trace,
        span_id=bytes.fromhex(finding.id),
        parent_span_id=bytes.fromhex(finding.span),
        name=SPAN_NAME,
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=finding.time,
        end_time_unix_nano=finding.time,
        attributes=to_pairs(
            {PREFIX + field: value for field in _FIELDS if (value := getattr(finding, field)) is not None}
            | {PREFIX + flag: True for flag in _FLAGS if getattr(finding, flag)}
        ),
        links=[Span.Link(trace_id=trace, span_id=bytes.fromhex(span)) for span in finding.evidence],
    )


def from_span(span: Span, resource: Attributes) -> Finding:
    """Read a finding back. Anyone can send such a span, so no value is trusted to have its type."""
    attributes = to_dict(span.attributes)

    def read(field: str) -> Any:
        return attributes.get(PREFIX + field) or ""

    severity, revision = read("severity"), read("revision")
    wasted = attributes.get(PREFIX + "wasted_usd")
    service, version, environment = (str(resource.get(key) or "") for key in _RESOURCE)
    return Finding(
        trace=span.trace_id.hex(),
        span=span.parent_span_id.hex(),
        type=str(read("type")) or "unknown",
        severity=cast(Severity, severity) if severity in get_args(Severity) else "warning",
        summary=str(read("summary")),
        time=min(span.end_time_unix_nano, INT64_MAX),
        service=service,
        version=version,
        tool=str(read("tool")),
        rule=str(read("rule")),
        evidence=tuple(link.span_id.hex() for link in span.links),
        revision=revision if isinstance(revision, int) else 0,
        withdrawn=read("withdrawn") is True,
        wasted_usd=wasted if isinstance(wasted, float) and 0 <= wasted < math.inf else None,
        environment=environment,
        replay=read("replay") is True,
        provisional=read("provisional") is True,
    )
