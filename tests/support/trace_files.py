"""One run, as each tracing tool would save it: a question, two model calls, and a tool call that fails between them."""

import base64
import json

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode

from tests.support.transcripts import at

TRACE = "0af7651916cd43dd8448eb211c80319c"
QUESTION, ANSWER = "When's the last ferry to Tromsø?", "I couldn't reach the timetable."
_ZERO = 1772323200  # `at(0)` in Unix seconds
_CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
_CHAT |= {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 10}
_ASKED = json.dumps([{"role": "user", "content": QUESTION}])
_SAID = json.dumps([{"role": "assistant", "content": ANSWER}])
_ROOT = "00f067aa0ba902b7"
# Each span's id, parent, name, start and end in seconds, attributes, and error.
SPANS = [
    (_ROOT, None, "desk", 0, 4, {"gen_ai.operation.name": "invoke_agent"}, ""),
    ("a" * 16, _ROOT, "chat", 0, 1, _CHAT | {"gen_ai.input.messages": _ASKED}, ""),
    ("b" * 16, _ROOT, "times", 1, 2, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "times"}, "down"),
    ("c" * 16, _ROOT, "chat", 3, 4, _CHAT | {"gen_ai.output.messages": _SAID}, ""),
]


def _each(convert):
    return [convert(*span) for span in SPANS]


def _micros(second):
    return (_ZERO + second) * 10**6


def _otlp_spans(spell=lambda id: id):
    def value(each):
        return {"intValue": str(each)} if isinstance(each, int) else {"stringValue": each}

    return _each(
        lambda id, parent, name, start, end, attributes, error: {
            **{"traceId": spell(TRACE), "spanId": spell(id), "parentSpanId": spell(parent or ""), "name": name},
            **{"startTimeUnixNano": _micros(start) * 1000, "endTimeUnixNano": _micros(end) * 1000},
            "attributes": [{"key": key, "value": value(each)} for key, each in attributes.items()],
            "status": {"code": "STATUS_CODE_ERROR", "message": error} if error else {},
        }
    )


def base64_otlp():
    spans = _otlp_spans(lambda id: base64.b64encode(bytes.fromhex(id)).decode())
    return [{"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}]


def tempo():
    return [{"batches": [{"instrumentationLibrarySpans": [{"instrumentationLibrary": {}, "spans": _otlp_spans()}]}]}]


def tempo_api():
    return [{"trace": {"resourceSpans": [{"scopeSpans": [{"spans": _otlp_spans()}]}]}, "metrics": {}}]


def jaeger():
    def convert(id, parent, name, start, end, attributes, error):
        tags = attributes | ({"error": True, "otel.status_description": error} if error else {})
        return {
            **{"traceID": TRACE.lstrip("0"), "spanID": id.lstrip("0"), "operationName": name, "processID": "p1"},
            **{"startTime": _micros(start), "duration": (end - start) * 10**6},
            "references": [{"refType": "CHILD_OF", "spanID": parent}] if parent else [],
            "tags": [{"key": key, "type": "string", "value": value} for key, value in tags.items()],
        }

    trace = {"traceID": TRACE, "spans": _each(convert), "processes": {"p1": {"serviceName": "desk", "tags": []}}}
    return [{"data": [trace], "errors": None}]


def zipkin():
    return _each(
        lambda id, parent, name, start, end, attributes, error: {
            **{"traceId": TRACE, "id": id, "parentId": parent, "name": name, "localEndpoint": {"serviceName": "desk"}},
            **{"timestamp": _micros(start), "duration": (end - start) * 10**6},
            "tags": {key: str(value) for key, value in attributes.items()} | ({"error": error} if error else {}),
        }
    )


def python_console():
    def context(id):
        return id and SpanContext(int(TRACE, 16), int(id, 16), False)

    def convert(id, parent, name, start, end, attributes, error):
        status = Status(StatusCode.ERROR, error) if error else Status()
        times = {"start_time": _micros(start) * 1000, "end_time": _micros(end) * 1000}
        span = ReadableSpan(name, context(id), context(parent), Resource({}), attributes, status=status, **times)
        return json.loads(span.to_json())

    return _each(convert)


def node_console():
    """The text that `console.dir` prints."""

    def convert(id, parent, name, start, end, attributes, error):
        pairs = "".join(f"    {key!r}: {value!r},\n" for key, value in attributes.items())
        return (
            f"{{\n  resource: {{ attributes: {{ 'service.name': 'desk' }} }},\n  traceId: '{TRACE}',\n"
            f"  parentSpanContext: {f'{{ spanId: {parent!r} }}' if parent else 'undefined'},\n  name: '{name}',\n"
            f"  id: '{id}',\n  timestamp: {_micros(start)},\n  duration: {(end - start) * 10**6},\n"
            f"  attributes: {{\n{pairs}    note: 'two\\n' +\n      `it's \"lines\"`... 5 more characters\n  }},\n"
            f"  status: {{ code: {2 if error else 0}, message: '{error}' }},\n  events: [ [Object] ]\n}}\n"
        )

    return _each(convert)


def phoenix():
    """The rows of its table of spans, as pandas writes them."""

    def convert(id, parent, name, start, end, attributes, error):
        row = {"context.trace_id": TRACE, "context.span_id": id, "parent_id": parent, "name": name}
        row |= {"start_time": _micros(start) // 1000, "end_time": _micros(end) // 1000}
        row |= {"span_kind": {"desk": "AGENT", "chat": "LLM", "times": "TOOL"}[name], "attributes.tool.name": None}
        row |= {"status_code": "ERROR" if error else "OK", "status_message": error}
        if name == "chat":
            side, role, text = ("output", "assistant", ANSWER) if start else ("input", "user", QUESTION)
            row[f"attributes.llm.{side}_messages"] = [{"message": {"role": role, "content": text}}]
            row["attributes.llm"] = {"model_name": "gpt-4o", "token_count": {"prompt": 100, "completion": 10}}
        return row

    return _each(convert)


def langfuse():
    def convert(id, parent, name, start, end, attributes, error):
        return {
            **{"id": id, "traceId": TRACE, "parentObservationId": parent, "name": name, "statusMessage": error},
            **{"startTime": at(start), "endTime": at(end), "level": "ERROR" if error else "DEFAULT"},
            "type": {"desk": "SPAN", "chat": "GENERATION", "times": "TOOL"}[name],
            **{"input": attributes.get("gen_ai.input.messages"), "output": attributes.get("gen_ai.output.messages")},
            **({"model": "gpt-4o", "usageDetails": {"input": 100, "output": 10}} if name == "chat" else {}),
        }

    return [{"trace": {"id": TRACE, "userId": "ada", "sessionId": "s"}, "observations": _each(convert)}]


def atif():
    call = {"tool_call_id": "c", "function_name": "times", "arguments": {}}
    results = [{"source_call_id": "c", "content": "down", "extra": {"is_error": True}}]
    reply = {"source": "agent", "metrics": {"prompt_tokens": 100, "completion_tokens": 10}}
    steps = [
        {"source": "user", "message": QUESTION, "timestamp": at(0)},
        reply | {"message": "", "tool_calls": [call], "observation": {"results": results}},
        reply | {"message": ANSWER, "timestamp": at(4)},
    ]
    agent = {"name": "desk", "model_name": "gpt-4o"}
    return [{"schema_version": "ATIF-v1.6", "session_id": "s", "agent": agent, "steps": steps}]


def anthropic_messages():
    reply = {"role": "assistant", "model": "gpt-4o", "usage": {"input_tokens": 100, "output_tokens": 10}}
    return [
        {"role": "user", "content": QUESTION},
        reply | {"content": [{"type": "tool_use", "id": "c", "name": "times", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "down", "is_error": True}]},
        reply | {"content": [{"type": "text", "text": ANSWER}]},
    ]


def openai_messages():
    reply = {"role": "assistant", "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    call = {"id": "c", "type": "function", "function": {"name": "times", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": QUESTION},
        reply | {"content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Error: down"},
        reply | {"content": ANSWER},
    ]
    return [{"model": "gpt-4o", "messages": messages}]


WITH_OTLP_IDS = [base64_otlp, tempo, tempo_api, jaeger, zipkin, python_console, phoenix, langfuse]
EXPORTS = [*WITH_OTLP_IDS, atif, anthropic_messages, openai_messages]
