"""Reads scores from OTLP, where they travel as `gen_ai.evaluation.result` events: log records, or span events."""

import re
from collections.abc import Iterable, Iterator
from time import time_ns

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from capybara_collector.pipeline.model import Score
from capybara_collector.pipeline.values import INT64_MAX, Attributes, to_dict

EVENT = "gen_ai.evaluation.result"
MARKER = b"gen_ai.evaluation."  # in every encoded request that has a score
SPAN_NAME = "capybara.score"  # a span of the SDKs, which only carries the event and is no part of its run

_NAME = "gen_ai.evaluation.name"
_AUTHOR_KEYS = ("capybara.score.author", "user.id", "enduser.id")
_SOURCES = ("human", "app", "judge")
_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)", re.IGNORECASE)
_WORDS = {
    **dict.fromkeys(("true", "yes", "pass", "good", "up"), 1.0),
    **dict.fromkeys(("false", "no", "fail", "bad", "down"), 0.0),
}


def read_value(value: object) -> tuple[float | None, str]:
    """A score's number and label, from a number or from text. A word such as `yes` or `bad` gives both."""
    if isinstance(value, int | float):
        return float(max(min(value, 1e300), -1e300)), ""
    text = value.strip() if isinstance(value, str) else ""
    return (float(text), "") if _NUMBER.fullmatch(text) else (_WORDS.get(text.lower()), text)


def is_score_record(record: LogRecord) -> bool:
    """Whether a log record is the event, which older senders name in an attribute."""
    if record.event_name:
        return record.event_name == EVENT
    return any(each.key == _NAME or each.value.string_value == EVENT for each in record.attributes)


def in_records(records: Iterable[LogRecord]) -> Iterator[Score]:
    for record in filter(is_score_record, records):
        time = record.time_unix_nano or record.observed_time_unix_nano
        yield _score(record.trace_id, record.span_id, time, to_dict(record.attributes))


def in_spans(spans: Iterable[Span]) -> Iterator[Score]:
    """Yield the scores in span events, or else in a span's own attributes."""
    for span in spans:
        events = [(each.time_unix_nano, each.attributes) for each in span.events if each.name == EVENT]
        if not events and any(each.key.startswith("gen_ai.evaluation.score.") for each in span.attributes):
            events = [(0, span.attributes)]
        for time, pairs in events:
            judged = b"" if span.name == SPAN_NAME else span.span_id
            yield _score(span.trace_id, judged, time or span.end_time_unix_nano, to_dict(pairs))


def _score(trace: bytes, span: bytes, time: int, attributes: Attributes) -> Score:
    """Anyone can send the event, so no value is trusted to have its type."""

    def text(key: str) -> str:
        value = attributes.get(key)
        return str(value).strip() if isinstance(value, str | int | float) else ""

    value, word = read_value(attributes.get("gen_ai.evaluation.score.value"))
    label = text("gen_ai.evaluation.score.label") or word
    source = text("capybara.score.source").lower()
    return Score(
        trace=trace.hex() if any(trace) else "",
        name=text(_NAME),
        time=min(time, INT64_MAX) or time_ns(),
        value=_WORDS.get(label.lower()) if value is None else value,
        label=label,
        comment=text("gen_ai.evaluation.explanation"),
        span=span.hex() if any(span) else text("capybara.score.span"),
        source=source if source in _SOURCES else "app",
        author=next(filter(None, map(text, _AUTHOR_KEYS)), ""),
        response_id=text("gen_ai.response.id"),
    )
