"""The real command, between real senders and a real upstream."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import ingest, traffic
from tests.support import sdk_app
from tests.support.otlp import improvising_run, llm, root, says, span, span_id, spans_of, tool, traces
from tests.support.process import ROOT, Capybara, cli, cli_json, wait_for
from tests.support.upstream import Upstream


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_an_sdk_app_is_stored_priced_and_forwarded(tmp_path, protocol):
    def export(port):
        config, env = ROOT / "configs/in-front-of-collector.yaml", {"UPSTREAM": f"http://127.0.0.1:{port}"}
        with Capybara(tmp_path, "-c", config, env=env, fresh=True) as running:
            endpoint = f"http://{running.grpc_endpoint}" if protocol == "grpc" else f"{running.http_url}/v1/traces"
            printed = subprocess.check_output([sys.executable, sdk_app.__file__, protocol, endpoint], text=True)
        return ExportTraceServiceRequest.FromString(bytes.fromhex(printed))

    async def main():
        async with Upstream("http") as upstream:
            return await asyncio.to_thread(export, upstream.port), [call.request for call in upstream.taken]

    sent, forwarded = asyncio.run(main())

    [run] = cli_json("runs", cwd=tmp_path)
    assert (run["service"], run["spans"], run["llm_calls"], run["tool_calls"]) == ("broker", 3, 1, 1)
    assert run["cost_usd"] == pytest.approx(1000 * 0.15e-6 + 100 * 0.6e-6)

    groups = [group for request in forwarded for group in request.resource_spans]
    [own] = [group for group in groups if group.scope_spans[0].scope.name == "broker"]
    [key] = [pair for pair in own.scope_spans[0].spans[0].attributes if pair.key == "app.key"]
    assert sdk_app.TOKEN[4:] not in key.value.string_value
    key.value.string_value = sdk_app.TOKEN
    assert own == sent.resource_spans[0]

    added = [each for each in spans_of(*forwarded) if each.name == "capybara.finding"]
    assert "improvised" in run["findings"]
    assert sorted(each.parent_span_id.hex() for each in added) == sorted(
        finding["span"] for finding in cli_json("findings", cwd=tmp_path)
    )


@pytest.mark.slow
@pytest.mark.parametrize("convention", ["genai", "openinference"])
def test_generated_load_has_exactly_its_totals_and_planted_faults(tmp_path, convention):
    truth = traffic.make(tmp_path / "load", runs=300, turns=6, convention=convention)
    assert len(truth["planted"]) == 3
    with Capybara(tmp_path, fresh=True) as running:
        traffic.send(tmp_path / "load", running.http_port)
    ingest.check(tmp_path, truth)


def test_odd_spans_cost_nothing(tmp_path):
    endless, far = span("endless"), span("far")
    endless.end_time_unix_nano, far.start_time_unix_nano = 0, 2**64 - 1
    odd = [
        llm("nan", [says("user", "NUL \0 and \ud83d")], "ok", tokens=(float("nan"), float("inf"))),
        tool("nul\0", {"a": float("nan")}, "\0", extra={"x\0": float("nan"), "raw": b"\xff"}),
        span("itself", parent="itself"),
        span("egg", parent="hen"),
        span("hen", parent="egg"),
        endless,
        far,
        root(),
    ]
    with Capybara(tmp_path, fresh=True) as running:
        assert running.post(traces(*odd, *improvising_run("other"))) == 200
    runs = {run["spans"]: run for run in cli_json("runs", cwd=tmp_path)}
    assert runs[4]["findings"] == ["improvised"]
    assert cli_json("show", runs[8]["id"], cwd=tmp_path)["llm_calls"] == 1
    assert "egg" in cli("show", runs[8]["id"], cwd=tmp_path).stdout


def test_a_locked_store_refuses_and_then_resumes(tmp_path):
    request = traces(*improvising_run())
    with Capybara(tmp_path, fresh=True) as running, closing(sqlite3.connect(running.db)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert running.post(request) == 503
        other.rollback()
        assert running.post(request) == 200
        [finding] = wait_for(lambda: cli_json("findings", cwd=tmp_path))
    assert finding["span"] == span_id("answer").hex()


def test_what_was_acknowledged_is_judged_after_a_kill(tmp_path):
    *spans, last = improvising_run()
    with Capybara(tmp_path, fresh=True) as running:
        assert running.post(traces(*spans)) == 200
        running.kill()
    with Capybara(tmp_path, fresh=True) as running:
        assert running.post(traces(last)) == 200
    [run] = cli_json("runs", cwd=tmp_path)
    assert (run["spans"], run["findings"]) == (4, ["improvised"])


def test_the_demo_finds_an_invented_answer_in_a_store_of_its_own(tmp_path):
    first, again = cli("demo", cwd=tmp_path, fresh=True), cli("demo", cwd=tmp_path)
    assert first.returncode == 0, first.stderr
    assert "leave_balance" in first.stdout
    assert "improvised" in first.stdout
    assert again.stdout == first.stdout
    assert not (tmp_path / "capybara.db").exists()


@pytest.mark.slow
def test_the_demo_generates_two_weeks_with_one_bad_deploy(tmp_path):
    assert cli("demo", "-db", "capybara.db", cwd=tmp_path).returncode == 0
    generated = ("--where", "tag=generated")
    runs = cli_json("runs", *generated, cwd=tmp_path)
    assert len(cli_json("runs", cwd=tmp_path)) - len(runs) == 6  # the recordings
    assert len(cli_json("stats", "--by", "day", *generated, cwd=tmp_path)) >= 14
    assert {run["environment"] for run in runs} == {"production", "staging"}
    assert "capybara.score" not in cli("show", runs[0]["id"], cwd=tmp_path).stdout
    versions = cli_json("stats", "--by", "version", *generated, cwd=tmp_path)
    assert [row["version"] for row in versions if "improvised" in row["findings"]] == ["1.5.0"]
    worse = cli_json("compare", "version=1.4.1", "version=1.5.0", cwd=tmp_path)["worse"]
    assert {"findings.improvised", "scores.accuracy"} <= set(worse)
