"""An address that is taken, is capybara's own, or speaks the other protocol is told for what it is."""

import socket

import grpc
import pytest

from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.pipeline.config import ConfigError
from tests.support.otlp import span, traces
from tests.support.process import PATIENCE, Capybara, cli

FORWARDING = """
receivers:
  otlp: {protocols: {http: {endpoint: "%s"}}}
  otlp/second: {protocols: {grpc: {endpoint: "127.0.0.1:5000"}}}
exporters: {%s: {endpoint: "%s"}, nop: }
service:
  pipelines:
    traces: {receivers: [otlp], exporters: [%s]}
    traces/second: {receivers: [otlp/second], exporters: [nop]}
"""


def check(folder, listener, exporter, target):
    (path := folder / "c.yaml").write_text(FORWARDING % (listener, exporter, target, exporter))
    return load(str(path), Options())


@pytest.mark.parametrize(
    ("listener", "exporter", "target"),
    [
        ("127.0.0.1:4318", "otlp_http", "http://127.0.0.1:4318"),
        ("127.0.0.1:4318", "otlp_http", "http://LOCALHOST:4318/"),
        ("0.0.0.0:80", "otlp_http", "http://localhost"),
        ("localhost:4318", "otlp_http", "http://[::1]:4318"),
        ("box.example:4318", "otlp_http", "https://box.example:4318"),
        (":4317", "otlp_grpc", "localhost:4317"),
        ("127.0.0.1:4317", "otlp_grpc", "dns:///localhost:4317"),
    ],
)
def test_a_pipeline_may_not_feed_itself(tmp_path, listener, exporter, target):
    with pytest.raises(ConfigError, match=f"exporters.{exporter}: it sends to {listener}, where the receiver otlp"):
        check(tmp_path, listener, exporter, target)


@pytest.mark.parametrize(
    ("listener", "exporter", "target"),
    [
        ("127.0.0.1:4318", "otlp_http", "http://127.0.0.1:14318"),
        ("127.0.0.1:4318", "otlp_http", "http://127.0.0.2:4318"),
        ("0.0.0.0:4318", "otlp_http", "http://collector:4318"),
        ("127.0.0.1:4318", "otlp_grpc", "127.0.0.1:5000"),
        ("127.0.0.1:4318", "otlp_grpc", "unix:/run/otel.sock"),
    ],
)
def test_it_may_send_anywhere_else(tmp_path, listener, exporter, target):
    assert len(check(tmp_path, listener, exporter, target).plan.pipelines) == 2


@pytest.mark.parametrize("variable", ["CAPYBARA_OTLP_GRPC", "CAPYBARA_OTLP_HTTP"])
def test_a_taken_port_names_the_variable_that_moves_it(tmp_path, variable):
    env = {"CAPYBARA_OTLP_GRPC": "127.0.0.1:0", "CAPYBARA_OTLP_HTTP": "127.0.0.1:0"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("run", cwd=tmp_path, env=env | {variable: f"127.0.0.1:{taken.getsockname()[1]}"})
    assert (done.returncode, variable in done.stderr) == (2, True)


def test_grpc_on_the_http_port(tmp_path):
    with Capybara(tmp_path) as running, grpc.insecure_channel(f"127.0.0.1:{running.http_port}") as channel:
        with pytest.raises(grpc.RpcError):
            channel.unary_unary("/any/Export")(b"", timeout=PATIENCE)
        running.wait_for_log("If it uses gRPC, give it the gRPC port")


@pytest.mark.parametrize(
    ("target", "said"),
    [("http://{0.grpc_endpoint}", "the upstream's gRPC port"), ("{0.http_url}/v1/traces", "gains /v1/traces")],
)
def test_an_upstream_that_is_named_wrongly(tmp_path, target, said):
    with (
        Capybara(tmp_path / "upstream") as upstream,
        Capybara(tmp_path, "-c", "in-front-of-collector", env={"UPSTREAM": target.format(upstream)}) as running,
    ):
        assert running.post(traces(span("root"))) == 200
        running.wait_for_log(said)


@pytest.mark.parametrize("name", ["edge", "worker"])
def test_forgotten_brokers_are_not_taken_for_localhost(tmp_path, name):
    def validate(**env):
        return cli("validate", "-c", name, cwd=tmp_path, env={"CAPYBARA_DB": "postgresql://db/traces", **env})

    assert validate(KAFKA_BROKERS="a:9092,b:9092").returncode == 0
    done = validate()
    assert (done.returncode, "KAFKA_BROKERS is not set" in done.stderr) == (2, True)
