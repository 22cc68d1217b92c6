"""An agent for `exec` to run. Each argument is a step: `good`, `bad`, `grpc`, `env`, `wait` or an exit status."""

import json
import os
import sys
import time
from pathlib import Path
from urllib.request import Request, urlopen

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.otlp import improvising_run, traces

ANSWERS = {"good": "Sorry, the price feed timed out.", "bad": "ACME trades at $212.65."}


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
    if word in ANSWERS:
        body = traces(*improvising_run(os.urandom(8).hex(), ANSWERS[word])).SerializeToString()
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
