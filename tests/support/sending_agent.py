"""An agent for `exec` to run. Each argument is a step: `grpc`, `env`, `wait`, a status or a kind of run."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.otlp import calls, improvising_run, llm, returns, root, says, span, traces

ANSWERS = {"good": "Sorry, the price feed timed out.", "bad": "ACME trades at $212.65."}
ASKED = [says("user", "What does ACME trade at?")]
SPANS = {
    "bad-alone": lambda trace: [
        llm(
            "answer",
            [*ASKED, calls("get_price", {}), returns("Error: timed out")],
            ANSWERS["bad"],
            trace=trace,
            parent=None,
        )
    ],
    "untraced-model": lambda trace: improvising_run(trace)[1::2],
    "hidden-replies": lambda trace: [span("chat", {"gen_ai.operation.name": "chat"}, trace=trace), root(trace=trace)],
    "unread-answer": lambda trace: [llm("ask", ASKED, calls("emit", {"x": 1}), trace=trace), root(trace=trace)],
    "hidden-prompts": lambda trace: [llm("answer", [], "ACME trades at $212.65.", trace=trace, parent=None)],
    "hidden-results": lambda trace: [
        llm("ask", [], calls("get_price", {}), finish="tool_calls", trace=trace, at=1),
        span(
            "get_price", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "get_price"}, trace=trace, at=2
        ),
        llm("answer", [], "ACME trades at $212.65.", trace=trace, at=3),
        root(trace=trace),
    ],
}


def through_both_real_exporters():
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as Grpc
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Http
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    for exporter in (Grpc, Http):
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter()))
        provider.get_tracer("test").start_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}).end()


for word in sys.argv[1:]:
    if word in ANSWERS or word in SPANS:
        trace = os.urandom(8).hex()
        spans = SPANS[word](trace) if word in SPANS else improvising_run(trace, ANSWERS[word])
        body = traces(*spans).SerializeToString()
        url = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] + "/v1/traces"
        urlopen(Request(url, body, {"Content-Type": "application/x-protobuf"})).close()
        print("the agent answered", flush=True)
    elif word == "grpc":
        through_both_real_exporters()
    elif word == "env":
        Path("env.json").write_text(json.dumps(dict(os.environ)))
    elif word == "wait":
        time.sleep(60)
    else:
        sys.exit(int(word))
