"""Decoding errors, and the checks of ids and sizes that both OTLP encodings share."""

from collections import Counter
from itertools import chain
from typing import Any

from capybara_collector.pipeline.batch import DataType, Request, scopes
from capybara_collector.pipeline.errors import PermanentError
from capybara_collector.pipeline.limits import MAX_ATTRIBUTES, TOO_MANY_ATTRIBUTES

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)


class DecodeError(PermanentError):
    """The bytes are not an OTLP request."""


class TooLargeError(DecodeError):
    """The request is over a size limit."""

    def __init__(self, limit: int, unit: str = "bytes, counted after decompression") -> None:
        super().__init__(f"the request is over the limit of {limit} {unit}")


class UnsupportedError(DecodeError):
    """The request is in a format or compression that we do not read."""


class DecodeProblems:
    """Records what was repaired or rejected in one request, for its partial-success response."""

    def __init__(self) -> None:
        self.altered = False  # the request no longer equals the bytes that it came as
        self.reasons: list[str] = []

    def reject(self, reason: str) -> None:
        self.altered = True
        self.reasons.append(reason)

    @property
    def rejected(self) -> int:
        """The number of spans, log records or metrics left out."""
        return len(self.reasons)

    @property
    def message(self) -> str:
        return "; ".join(f"{count} rejected: {reason}" for reason, count in Counter(self.reasons).most_common(5))


def check_items(data_type: DataType, request: Request, problems: DecodeProblems) -> None:
    """Remove items with too many attributes or invalid ids, and clear malformed ids in links and log records."""
    if data_type is DataType.METRICS:
        return
    reject = _reject_record if data_type is DataType.LOGS else _reject_span
    for _, _, items in scopes(data_type, request):
        if bad := {i for i, item in enumerate(items) if reject(item, problems)}:
            kept = [item for i, item in enumerate(items) if i not in bad]
            del items[:]
            items.extend(kept)


def _reject_record(record: Any, problems: DecodeProblems) -> bool:
    if is_too_wide := len(record.attributes) > MAX_ATTRIBUTES:
        problems.reject(TOO_MANY_ATTRIBUTES)
    _clear_malformed([record], problems)
    return is_too_wide


def _reject_span(span: Any, problems: DecodeProblems) -> bool:
    trace, own, events, links = span.trace_id, span.span_id, span.events, span.links
    width = len(span.attributes)
    if events or links:
        width += sum(1 + len(each.attributes) for each in chain(events, links))
    if len(trace) != 16 or trace == _NO_TRACE:
        problems.reject("the trace id must be 16 bytes, not all zero")
    elif len(own) != 8 or own == _NO_SPAN:
        problems.reject("the span id must be 8 bytes, not all zero")
    elif len(span.parent_span_id) not in (0, 8):
        problems.reject("the parent span id must be 8 bytes, or empty")
    elif width > MAX_ATTRIBUTES:
        problems.reject(TOO_MANY_ATTRIBUTES)
    else:
        if links:
            _clear_malformed(links, problems)
        return False
    return True


def _clear_malformed(references: Any, problems: DecodeProblems) -> None:
    for reference in references:
        if len(reference.trace_id) not in (0, 16):
            reference.trace_id, problems.altered = b"", True
        if len(reference.span_id) not in (0, 8):
            reference.span_id, problems.altered = b"", True
