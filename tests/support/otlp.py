"""Builds OTLP requests for tests, in few words."""

import hashlib
import json

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from capybara_collector.pipeline.values import to_any_value, to_pairs

EPOCH = 1_790_000_000 * 10**9


def trace_id(name):
    return hashlib.sha256(name.encode()).digest()[:16]


def span_id(name):
    return trace_id(name)[:8]


def span(name, attributes=None, *, trace="t", parent="root", at=0, took=0.5, error=None, id=None):
    """`name` also gives the span its id. Times are seconds. The span named root has no parent."""
    return Span(
        trace_id=trace_id(trace),
        span_id=span_id(id or name),
        parent_span_id=span_id(parent) if parent and name != "root" else b"",
        name=name,
        start_time_unix_nano=EPOCH + int(at * 1e9),
        end_time_unix_nano=EPOCH + int((at + took) * 1e9),
        attributes=to_pairs(attributes or {}),
        status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error is not None else None,
    )


def root(**options):
    return span("root", {"gen_ai.operation.name": "invoke_agent"}, **{"took": 1000} | options)


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def calls(tool, arguments, id="c1"):
    return {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": id, "name": tool, "arguments": arguments}],
    }


def returns(response, id="c1"):
    return {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": response}]}


def llm(name, inputs, output, *, tokens=(100, 10), model="gpt-4o-mini", finish="stop", extra=None, **options):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.response.finish_reasons": [finish],
        "gen_ai.usage.input_tokens": tokens[0],
        "gen_ai.usage.output_tokens": tokens[1],
        "gen_ai.input.messages": json.dumps(inputs),
        "gen_ai.output.messages": json.dumps([says("assistant", output) if isinstance(output, str) else output]),
    }
    return span(name, attributes | (extra or {}), **options)


def tool(name, arguments, result, *, extra=None, **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
    }
    if result is not None:
        attributes["gen_ai.tool.call.result"] = result if isinstance(result, str) else json.dumps(result)
    return span(name, attributes | (extra or {}), **options)


def improvising_run(trace="t", answer="ACME trades at $212.65."):
    """A tool fails and the model answers anyway. Its root comes last, as it does from an SDK."""
    question, call = says("user", "What does ACME trade at?"), calls("get_price", {"ticker": "ACME"})
    return [
        llm("ask", [question], call, finish="tool_calls", trace=trace, at=1),
        tool("get_price", {"ticker": "ACME"}, None, error="feed timed out", trace=trace, at=2),
        llm("answer", [question, call, returns("Error: feed timed out")], answer, trace=trace, at=3),
        root(trace=trace),
    ]


def traces(*spans, service="shop", scope="test", resource=None):
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(to_pairs({"service.name": service} | (resource or {})))
    group.scope_spans.add(scope={"name": scope}).spans.extend(spans)
    return request


def event(name, body=None, attributes=None, *, span, trace="t", at=0):
    return LogRecord(
        event_name=name,
        trace_id=trace_id(trace),
        span_id=span_id(span),
        time_unix_nano=EPOCH + int(at * 1e9),
        body=to_any_value(body),
        attributes=to_pairs(attributes or {}),
    )


def evaluation(name, value=None, label=None, comment=None):
    """The attributes of a `gen_ai.evaluation.result` event."""
    given = {"name": name, "score.value": value, "score.label": label, "explanation": comment}
    return {f"gen_ai.evaluation.{key}": each for key, each in given.items() if each is not None}


def logs(*records, service="shop"):
    request = ExportLogsServiceRequest()
    group = request.resource_logs.add()
    group.resource.attributes.extend(to_pairs({"service.name": service}))
    group.scope_logs.add().log_records.extend(records)
    return request


def spans_of(*requests):
    return [s for r in requests for group in r.resource_spans for scope in group.scope_spans for s in scope.spans]
