"""`score` and `run_id`. A score is sent as a `gen_ai.evaluation.result` event, on a span that holds nothing else."""

from __future__ import annotations

import logging
import re
from typing import Any, SupportsFloat

from . import spans

_MAX_SCORE = 1e9


def run_id() -> str | None:
    """The id of the run that is being traced, for scoring it later. None outside any run."""
    if spans.tracer is None:
        return None
    current = spans.trace.get_current_span().get_span_context()
    return f"{current.trace_id:032x}" if current.is_valid else None


def score(
    name: str,
    value: SupportsFloat | str,
    *,
    comment: str | None = None,
    run: str | None = None,
    span: str | None = None,
    author: str | None = None,
    source: str = "app",
) -> None:
    """Score the current run, or the one whose `run_id()` is `run`, with a number, a bool or a label.

    It never raises: a score that cannot be sent is logged.
    """
    try:
        if spans.tracer is None:
            raise ValueError("it needs the `otel` extra")
        span_id = _hex_id(span, 16, "span") if span else ""
        attributes = {
            "gen_ai.evaluation.name": name,
            **_value(value),
            "gen_ai.evaluation.explanation": comment and str(comment),
            "capybara.score.span": span_id,
            "capybara.score.source": source,
            "capybara.score.author": author and str(author),
        }
        carrier = spans.tracer.start_span("capybara.score", _parent(run, span_id))
        carrier.add_event("gen_ai.evaluation.result", {k: v for k, v in attributes.items() if v not in (None, "")})
        carrier.end()
    except Exception as error:
        logging.getLogger("capybara").warning("capybara: the score %r was not sent: %s", name, error)


def _value(value: SupportsFloat | str) -> dict[str, Any]:
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            return {"gen_ai.evaluation.score.label": value}
    if not abs(number := float(value)) <= _MAX_SCORE:
        raise ValueError(f"it must be a number within ±{_MAX_SCORE:,.0f}")
    return {"gen_ai.evaluation.score.value": number}


def _parent(run: str | None, span_id: str) -> spans.context.Context | None:
    """The context to start the score's span in, or None for the current one."""
    if run is None or run == run_id():
        if not run_id():
            raise ValueError("no run is being traced here, so pass `run`")
        return None
    trace_id, otel = _hex_id(run, 32, "run"), spans.trace
    # A span with no parent would pass for the run's root, so one is made up where none is known.
    parent_id = int(span_id or trace_id[16:], 16) or 1
    parent = otel.SpanContext(int(trace_id, 16), parent_id, False, otel.TraceFlags(otel.TraceFlags.SAMPLED))
    return otel.set_span_in_context(otel.NonRecordingSpan(parent), spans.context.Context())


def _hex_id(given: object, digits: int, what: str) -> str:
    text = f"{given:0{digits}x}" if isinstance(given, int) else str(given).strip().replace("-", "").lower()
    if not (re.fullmatch(f"[0-9a-f]{{{digits}}}", text) and int(text, 16)):
        raise ValueError(f"`{what}` must be a whole id, of {digits} hex digits")
    return text
