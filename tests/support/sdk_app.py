"""An agent on the real OpenTelemetry SDK: `python sdk_app.py grpc|http ENDPOINT`. Prints what it exported, as hex."""

import importlib
import json
import sys

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

TOKEN = "ghp_" + "a1B2" * 9


def main(protocol, endpoint):
    module = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.trace_exporter")
    provider, kept = TracerProvider(resource=Resource({"service.name": "broker"})), InMemorySpanExporter()
    provider.add_span_processor(BatchSpanProcessor(module.OTLPSpanExporter(endpoint)))
    provider.add_span_processor(SimpleSpanProcessor(kept))
    tracer = provider.get_tracer("broker", "1.0")

    with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}) as agent:
        try:
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_price", "app.key": TOKEN}
            with tracer.start_as_current_span("get_price", attributes=tool):
                raise TimeoutError("the feed timed out")
        except TimeoutError:
            pass
        answer = [{"role": "assistant", "parts": [{"type": "text", "content": "ACME trades at $212.65."}]}]
        chat = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.output.messages": json.dumps(answer),
        }
        tracer.start_span("chat", attributes=chat, links=[Link(agent.get_span_context(), {"why": 1.5})]).end()
    provider.force_flush()
    print(encode_spans(kept.get_finished_spans()).SerializeToString().hex())


if __name__ == "__main__":
    main(*sys.argv[1:])
