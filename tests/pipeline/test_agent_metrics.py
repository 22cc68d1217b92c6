"""The metrics of runs and calls, and the dashboard and alert rules that are shipped for them."""

import asyncio
import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress

import aiohttp
import pytest
import yaml
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.semconv._incubating.metrics import gen_ai_metrics

from capybara_collector.analysis.dimensions import REPLAY_OF
from capybara_collector.pipeline.values import to_dict
from tests.pipeline.test_monitoring import eventually
from tests.support import otlp
from tests.support.configured_pipeline import QUICK_RETRY, config, in_loop, running, with_metrics
from tests.support.harness import pass_through
from tests.support.process import ROOT, free_ports
from tests.support.upstream import Answer, Upstream

PROCESSORS = {"normalise": None, "price": None, "detect": {"settle": "10ms"}}
LIVE = {"service.version": "1.4", "deployment.environment.name": "production"}
RULES = ROOT / "deploy/prometheus/alerts.yaml"


def pipeline(exporters=None):
    return with_metrics(config(exporters, PROCESSORS, signals=["traces"]))


def spelled(name):
    return name.replace(".", "_")


@in_loop
async def test_runs_and_calls_are_counted_once_under_the_conventions_names(tmp_path):
    run, nasty = otlp.improvising_run(), 'a "b"\\n\n'
    async with running(tmp_path, pipeline()) as server:
        await server.post(otlp.traces(*otlp.improvising_run("replay"), resource=LIVE | {REPLAY_OF: "ab" * 16}))
        await server.post(otlp.traces(otlp.span("root", trace="ordinary")))
        await server.post(otlp.traces(*run, resource=LIVE))
        await eventually(server, "capybara_runs_total", 1)
        await server.post(otlp.traces(*run, otlp.tool(nasty, {}, "ok", at=0.1, took=3), resource=LIVE))
        value = await eventually(server, "capybara_tool_calls_total", 2)
    own = {"service": "shop", "version": "1.4", "environment": "production"}
    assert value("capybara_runs_total") == value("capybara_runs_total", status="ok", **own) == 1
    assert value("capybara_model_calls_total") == 2
    assert value("capybara_findings_total", type="improvised") == 1
    assert value("capybara_cost_usd_total") == value("capybara_cost_usd_total", **own) > 0
    assert value("gen_ai_invoke_agent_duration_seconds_sum", **own) == 1000
    tools = "gen_ai_execute_tool_duration_seconds"
    assert value(f"{tools}_sum", gen_ai_tool_name=nasty, status="ok") == 3
    assert value(f"{tools}_count", gen_ai_tool_name="get_price", status="error", error_type="_OTHER") == 1
    chat = {
        spelled(gen_ai_attributes.GEN_AI_OPERATION_NAME): "chat",
        spelled(gen_ai_attributes.GEN_AI_REQUEST_MODEL): "gpt-4o-mini",
    }
    buckets = spelled(gen_ai_metrics.GEN_AI_CLIENT_OPERATION_DURATION) + "_seconds_bucket"
    assert [value(buckets, le=bound, **chat, **own) for bound in ("0.32", "0.64", "81.92", "+Inf")] == [0, 2, 2, 2]
    inputs = {spelled(gen_ai_attributes.GEN_AI_TOKEN_TYPE): "input"}
    assert value(spelled(gen_ai_metrics.GEN_AI_CLIENT_TOKEN_USAGE) + "_sum", **inputs, **chat) == 200


@in_loop
async def test_a_call_in_two_traces_is_counted_once(tmp_path):
    def call(trace, id="chatcmpl-9xK2mQ7vB4nR8tY1", **options):
        return otlp.llm("ask", [], "Hi.", trace=trace, extra={"gen_ai.response.id": id}, **options)

    async with running(tmp_path, pipeline()) as server:
        await server.post(otlp.traces(call("agent"), otlp.root(trace="agent")))
        await eventually(server, "capybara_runs_total", 1)
        await server.post(otlp.traces(call("sdk", parent=None)))
        await server.post(otlp.traces(*(call(each, "chatcmpl-1", parent=None) for each in "ab"), service="local"))
        value = await eventually(server, "capybara_runs_total", 2, service="local")
    assert [value(f"capybara_{name}_total", service="shop") for name in ("runs", "model_calls")] == [1, 1]
    assert value("capybara_tokens_total", kind="input") == 300


@pytest.mark.slow
@in_loop
async def test_five_hundred_services_keep_their_own_cost(tmp_path):
    request = otlp.traces()
    for n in range(500):
        calls = [otlp.llm(model, [], "Hi.", model=model, trace=str(n)) for model in ("gpt-4o", "gpt-4o-mini", "o3")]
        request.MergeFrom(otlp.traces(*calls, otlp.root(trace=str(n)), service=f"s{n}", resource=LIVE))
    async with running(tmp_path, pipeline()) as server:
        await server.post(request)
        await asyncio.sleep(0.5)
        value = await eventually(server, "capybara_runs_total", 500)
    assert value("capybara_cost_usd_total", service="s499") == pytest.approx(value("capybara_cost_usd_total") / 500)
    assert value("capybara_tokens_total", model="(other)") is None
    assert value("gen_ai_client_token_usage_count", gen_ai_request_model="o3") == 1000


@pytest.mark.parametrize("content", ["keep", "drop"])
def test_price_adds_its_cost_to_forwarded_spans_if_asked(tmp_path, content):
    key = "gen_ai.usage.cost"
    spans = [
        otlp.llm("priced", [], "Hi."),
        otlp.llm("unknown", [], "Hi.", model="homemade"),
        otlp.llm("reported", [], "Hi.", extra={key: 0.5}),
        otlp.root(),
    ]

    def forwarded(**settings):
        redact = {"content": "drop"} if content == "drop" else {}
        sink = pass_through(
            tmp_path, [request := otlp.traces(*spans)], {"normalise": {}, "price": settings, "redact": redact}
        )
        assert request == otlp.traces(*spans), "other pipelines share it"
        return [to_dict(span.attributes).get(key) for span in otlp.spans_of(sink.batches[0].request)]

    assert forwarded() == [None, None, 0.5, None]
    assert forwarded(cost_attribute=key) == [pytest.approx(21e-6), None, 0.5, None]


@contextmanager
def prometheus(folder, *targets):
    """A real Prometheus that scrapes these addresses and evaluates the shipped rules. Yields it and its API's URL."""
    if not (program := shutil.which("prometheus")):
        pytest.skip("needs prometheus")
    settings = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "capybara", "static_configs": [{"targets": list(targets)}]}],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command = [program, "--config.file=prometheus.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield process, f"http://{address}/api/v1"
        finally:
            process.kill()


def troubled(name):
    """Slow and dear runs that fail in every way."""
    spans = []
    for trace in (f"{name} {n}" for n in range(10)):
        refused = otlp.llm("refused", [], "", model="o3", tokens=(0, 0), error="500", trace=trace)
        dear = otlp.llm("dear", [], "Hm.", model="gpt-4o", tokens=(100_000, 100_000), trace=trace, at=0.5, took=0.4)
        spans += [refused, dear, *otlp.improvising_run(trace)[:3], otlp.root(trace=trace, error="boom")]
    return otlp.traces(*spans, resource=LIVE)


@pytest.mark.slow
@in_loop
async def test_every_shipped_rule_fires_and_every_panel_has_data_in_a_real_prometheus(tmp_path):
    dashboard = json.loads((ROOT / "deploy/grafana/capybara.json").read_text())
    panels = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    variables = {"$__rate_interval": "1m", "$__range": "6h", "$service": "shop", "$environment": ".*"}
    queries = {re.sub(r"\$\w+", lambda name: variables[name[0]], each) for each in panels}
    silent = {rule["alert"] for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]}
    assert len(queries) > 15
    async with Upstream("http", lambda _: Answer(400)) as refusing, Upstream("http", lambda _: Answer(503)) as down:
        exporters = {
            "otlp_http/refusing": {"endpoint": f"http://127.0.0.1:{refusing.port}"} | QUICK_RETRY,
            "otlp_http/down": {"endpoint": f"http://127.0.0.1:{down.port}", "sending_queue": {"queue_size": 40}},
        }
        async with running(tmp_path, pipeline(exporters)) as server:

            async def get(path, **parameters):
                async with server.session.get(f"{api}/{path}", params=parameters) as response:
                    assert response.status == 200, await response.text()
                    return (await response.json())["data"]

            targets = server.plan.telemetry.metrics.scrapes[0].endpoint, f"127.0.0.1:{free_ports(1)[0]}"
            with prometheus(tmp_path, *targets) as (process, api):
                while True:  # until it has begun to scrape, which takes it five seconds
                    assert process.poll() is None, "it refused the rules"
                    await asyncio.sleep(0.25)
                    with suppress(aiohttp.ClientError, AssertionError):
                        if (await get("query", query="otelcol_process_uptime"))["result"]:
                            break
                assert {each["labels"]["alertname"] for each in (await get("alerts"))["alerts"]} <= {"CapybaraDown"}
                for round in range(30):
                    await server.post(troubled(round))
                    await server.post(troubled(round), {"Origin": "https://page.test"})
                    await asyncio.sleep(0.3)
                    alerts = (await get("alerts"))["alerts"]
                    if not (silent := silent - {each["labels"]["alertname"] for each in alerts}):
                        break
                assert not silent
                for summary in (each["annotations"]["summary"] for each in alerts):
                    assert not re.search(r"<|%!|  ", summary), summary
                for query in queries:
                    values = [each["value"][1] for each in (await get("query", query=query))["result"]]
                    assert set(values) - {"NaN"}, query
                for variable in dashboard["templating"]["list"][1:]:
                    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
                    assert await get(f"label/{label}/values", **{"match[]": metric})
