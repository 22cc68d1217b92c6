"""The `kafka` exporter and receiver, on a real broker."""

import random
import sys
from collections import defaultdict

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.codec import decode_json
from capybara_collector.pipeline.config import ConfigError, to_yaml
from capybara_collector.pipeline.errors import PermanentError, RetryableError
from tests.support.configured_pipeline import QUICK_RETRY, checked, config, gauges, in_loop
from tests.support.kafka import PASSWORD, USER, metric, send, sending, working
from tests.support.otlp import event, improvising_run, logs, root, span, spans_of, traces
from tests.support.upstream import until


def written(broker, topic):
    return [(each.partition(), ExportTraceServiceRequest.FromString(each.value())) for each in broker.read(topic)]


def names(sink):
    return sorted(view.step.name for view in sink.views)


def wire(*span_names):
    return traces(*map(span, span_names)).SerializeToString()


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


@pytest.mark.slow
@pytest.mark.parametrize(("encoding", "compression"), [("otlp_proto", "zstd"), ("otlp_json", "none")])
@in_loop
async def test_all_three_signals_arrive_as_they_were_sent(tmp_path, broker, encoding, compression):
    """The topics are made on demand, and the group is newer than the messages."""
    sent = {
        "traces": traces(*improvising_run()),
        "logs": logs(event("note", "naïve", span="ask")),
        "metrics": gauges(2),
    }
    topics = {kind: {"topic": f"{encoding}-{kind}", "encoding": encoding} for kind in sent}
    more = {"producer": {"compression": compression}, "record_headers": {"team": "shop"}}
    async with sending(tmp_path, broker, **topics, **more) as edge:
        for request in sent.values():
            await send(edge, request)
    async with working(tmp_path, broker, **topics) as (_, sink):
        await until(lambda: len(sink.batches) == 3)
    assert {batch.data_type: batch.request for batch in sink.batches} == sent
    (message,) = broker.read(f"{encoding}-traces")
    assert message.headers() == [("team", b"shop")]
    assert encoding == "otlp_proto" or decode_json(DataType.TRACES, message.value()) == sent["traces"]


@pytest.mark.parametrize("counts", [(4, 4), (3, 5), (5, 2)], ids=str)
@in_loop
async def test_a_runs_spans_and_log_events_meet_in_one_worker(tmp_path, broker, counts):
    topics = {kind: {"topic": broker.topic(count)} for kind, count in zip(("traces", "logs"), counts, strict=True)}
    runs = [f"run{number}" for number in range(60)]
    async with (
        working(tmp_path / "a", broker, **topics) as (a, first),
        working(tmp_path / "b", broker, **topics) as (b, second),
        sending(tmp_path, broker, **topics) as edge,
    ):
        await until(lambda: all(metric(each, "capybara_kafka_partitions") for each in (a, b)))
        for name in ("ask", "root"):
            await send(edge, traces(*(span(name, trace=run) for run in runs)))
        await send(edge, logs(*(event("note", span="ask", trace=run) for run in runs)))
        await until(lambda: len(first.views + second.views) >= 3 * len(runs))
    seen = defaultdict(list)
    for sink in (first, second):
        for view in sink.views:
            seen[id(sink), view.trace].append(view.step.name)
    assert [sorted(each) for each in seen.values()] == [["ask", "note", "root"]] * len(runs)
    assert counts[1] < 3 or (first.views and second.views)
    assert len(broker.read(topics["traces"]["topic"])) <= 2 * min(counts)


@pytest.mark.slow
@in_loop
async def test_a_large_request_is_split_and_a_span_too_large_for_the_broker_is_set_aside(tmp_path, broker):
    topic = broker.topic(2, max_message_bytes=20_000)
    ordinary = [span(f"s{number}", {"text": noise(3000)}, trace=f"t{number % 5}") for number in range(40)]
    squeezable, hopeless = span("squeezable", {"text": "a" * 10**6}), span("hopeless", {"text": noise(100_000)})
    async with sending(tmp_path, broker, traces={"topic": topic}, producer={"max_message_bytes": 20_000}) as edge:
        await send(edge, traces(*ordinary[:9], hopeless, *ordinary[9:], squeezable))
        await send(edge, traces(span("later")))
    assert metric(edge, "capybara_exporter_set_aside_spans") == 1
    requests = [request for _, request in written(broker, topic)]
    assert sorted(each.name for each in spans_of(*requests)) == sorted(
        ["later", "squeezable", *(s.name for s in ordinary)]
    )
    assert [len(spans_of(request)) for request in requests if request.ByteSize() > 20_000] == [1]


@pytest.mark.slow
@in_loop
async def test_with_no_queue_a_span_too_large_is_refused_after_the_rest_is_written(tmp_path, broker):
    topic = broker.topic(1, max_message_bytes=20_000)
    settings = {"producer": {"max_message_bytes": 20_000}, "sending_queue": {"enabled": False}}
    async with sending(tmp_path, broker, traces={"topic": topic}, **settings) as edge:
        with pytest.raises(PermanentError, match=r"max\.message\.bytes"):
            await send(edge, traces(span("hopeless", {"text": noise(100_000)}), span("fine")))
    assert [each.name for _, request in written(broker, topic) for each in spans_of(request)] == ["fine"]


@pytest.mark.slow
@in_loop
async def test_a_missing_topic_keeps_the_queue_waiting(tmp_path, broker, caplog):
    settings = {"traces": {"topic": "late"}, "producer": {"allow_auto_topic_creation": False}}
    async with sending(tmp_path, broker, **settings, **QUICK_RETRY) as edge:
        await send(edge, traces(root()))
        await until(lambda: "create it" in caplog.text)
        broker.topic(name="late")
        await until(lambda: broker.read("late"))
    assert written(broker, "late")[0][1] == traces(root())


@pytest.mark.slow
@in_loop
async def test_small_messages_are_gathered_and_bad_ones_skipped(tmp_path, broker, caplog):
    topic, good = broker.topic(1), [f"s{number:03}" for number in range(500)]
    bad = [b"CANARY is no protobuf", wire("cut short")[:-5], b"\n\x02\xff\xff", b"\x10\x01"]
    broker.write(topic, *map(wire, good[:498]), *bad, None, *map(wire, good[498:]))
    async with working(tmp_path, broker, traces={"topic": topic}) as (worker, sink):
        await until(lambda: broker.committed(topic) == (505, 505))
        assert metric(worker, "capybara_kafka_skipped_messages") == len(bad)
    assert names(sink) == good
    assert len(sink.batches) < 20
    assert f"skipped offset 498 of {topic} 0" in caplog.text
    assert "CANARY" not in caplog.text


@pytest.mark.slow
@in_loop
async def test_a_refusal_is_waited_out_in_the_group_and_commits_nothing(tmp_path, broker, caplog):
    caplog.set_level("INFO")
    topic = broker.topic(1)
    async with working(tmp_path, broker, traces={"topic": topic}, session_timeout="1s") as (worker, sink):
        sink.error = RetryableError("the store is away")
        broker.write(topic, wire("first"))
        await until(lambda: "the store is away" in caplog.text)
        broker.write(topic, wire("second"))
        await until(lambda: metric(worker, "capybara_kafka_lag_seconds") > 2)
        assert (metric(worker, "capybara_kafka_lag_messages"), broker.committed(topic)) == (2, (0, 0))
        sink.error = None
        await until(lambda: broker.committed(topic) == (2, 2))
    assert names(sink) == ["first", "second"]
    assert caplog.text.count("reading " + topic) == 1


@pytest.mark.slow
@in_loop
async def test_a_group_may_begin_at_the_end_and_goes_on_where_it_stopped(tmp_path, broker):
    topic = broker.topic(1)
    settings = {"traces": {"topic": topic}, "initial_offset": "latest"}
    broker.write(topic, wire("before"))
    async with working(tmp_path, broker, **settings) as (worker, first):
        await until(lambda: metric(worker, "capybara_kafka_partitions"))
        broker.write(topic, wire("during"))
        await until(lambda: first.views)
    broker.write(topic, wire("between"))
    async with working(tmp_path, broker, **settings) as (_, second):
        await until(lambda: second.views)
    assert (names(first), names(second)) == (["during"], ["between"])


@pytest.mark.slow
@in_loop
async def test_a_partition_read_far_ahead_waits_and_misses_nothing(tmp_path, broker):
    topic, text = broker.topic(2), {"text": noise(500_000)}
    expected = []
    for partition, ago in enumerate((7200, 60)):
        expected += (own := [f"{partition}-{number}" for number in range(70)])
        values = (traces(span(name, text)).SerializeToString() for name in own)
        broker.write(topic, *values, partition=partition, ago=ago)
    async with working(tmp_path, broker, traces={"topic": topic}) as (_, sink):
        await until(lambda: broker.committed(topic) == (140, 140))
    assert names(sink) == sorted(expected)


def login(broker, mechanism, password=PASSWORD):
    auth = {"sasl": {"mechanism": mechanism, "username": USER, "password": password}}
    return {"brokers": [broker.addresses["login"]], "tls": {"ca_file": broker.tls["ca_file"]}, "auth": auth}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["certificate", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
@in_loop
async def test_tls_and_sasl(tmp_path, broker, way):
    mutual = {"brokers": [broker.addresses["mutual"]], "tls": broker.tls}
    settings = (mutual if way == "certificate" else login(broker, way)) | {"traces": {"topic": broker.topic(1)}}
    async with sending(tmp_path, broker, **settings) as edge, working(tmp_path, broker, **settings) as (_, sink):
        await send(edge, traces(root()))
        await until(lambda: sink.views)
    assert names(sink) == ["root"]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "told"), [("password", "Authentication failed"), ("trust", "verify failed")])
@in_loop
async def test_a_failed_login_is_explained_without_the_password(tmp_path, broker, caplog, capfd, fault, told):
    settings = login(broker, "PLAIN", "CANARY") if fault == "password" else login(broker, "PLAIN") | {"tls": {}}
    settings |= {"traces": {"topic": (topic := broker.topic(1))}}
    async with sending(tmp_path, broker, timeout="200ms", sending_queue={"enabled": False}, **settings) as edge:
        with pytest.raises(RetryableError):
            await send(edge, traces(root()))
        async with working(tmp_path, broker, **settings):
            await until(lambda: len({each.name for each in caplog.records if told in each.message}) == 2)
    assert not broker.read(topic)
    assert not any(secret in caplog.text + capfd.readouterr().err for secret in ("CANARY", PASSWORD))


def loaded(folder, role, settings):
    data = config({"kafka": settings} if role == "exporters" else None)
    data["receivers"] |= {"kafka": settings} if role == "receivers" else {}
    return checked(folder, data)


COLLECTORS = {
    "brokers": ["a:9092", "b:9092, [::1]:9092"],
    "protocol_version": "2.1.0",
    "tls": {"insecure": False},
    "auth": {"sasl": {"mechanism": "SCRAM-SHA-512", "username": "me", "password": "CANARY", "version": 1}},
    "metadata": {"full": True, "refresh_interval": "10m", "retry": {"max": 3, "backoff": "250ms"}},
}
BLOCKS = {
    "exporters": {
        "traces": {"topic": "spans", "encoding": "otlp_json", "topic_from_metadata_key": ""},
        "partition_traces_by_id": True,
        "partition_logs_by_resource_attributes": False,
        "include_metadata_keys": [],
        "producer": {"required_acks": -1, "compression": "gzip", "compression_params": {"level": 9}, "linger": "10ms"},
        "sending_queue": {"num_consumers": 10, "queue_size": 1000},
    },
    "receivers": {
        "traces": {"topics": ["a", "b"]},
        "logs": {"topic": "c"},
        "group_rebalance_strategy": "roundrobin",
        "autocommit": {"enable": False},
        "message_marking": {"after": True, "on_error": False},
        "header_extraction": {"extract_headers": False},
        "error_backoff": {"enabled": True, "initial_interval": "1s"},
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("role", BLOCKS)
def test_a_collectors_block_loads_and_prints_without_its_password(tmp_path, role):
    printed = to_yaml(loaded(tmp_path, role, COLLECTORS | BLOCKS[role]))
    assert "brokers: ['a:9092', 'b:9092', '[::1]:9092']" in printed
    assert "CANARY" not in printed
    assert to_yaml(checked(tmp_path, printed)) == printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "settings", "told"),
    [
        ("exporters", {"topic_from_attribute": "tenant"}, "topic_from_attribute is not supported"),
        ("exporters", {"record_partitioner": {"round_robin": {}}}, "round_robin is not supported"),
        ("exporters", {"traces": {"encoding": "jaeger_proto"}}, "traces.encoding: not a known value"),
        ("exporters", {"brokers": ["sasl://me:CANARY@host:9092"]}, "expected host:port"),
        ("exporters", {"auth": {"plain_text": {"username": "me", "password": "CANARY"}}}, "use auth.sasl"),
        ("exporters", {"tls": {"server_name_override": "other"}}, "cannot honour"),
        ("receivers", {"traces": {"topics": ["^spans.*"]}}, "not a pattern"),
        ("receivers", {"logs": {"topics": ["otlp_spans"]}}, "named twice"),
        ("receivers", {"group_rebalance_strategies": ["cooperative-sticky"]}, "expected range or roundrobin"),
        ("receivers", {"header_extraction": {"extract_headers": True}}, "extract_headers is not supported"),
        ("receivers", {"session_timeout": "2s"}, "heartbeat_interval must be less"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, role, settings, told):
    with pytest.raises(ConfigError) as refusal:
        loaded(tmp_path, role, settings)
    assert told in str(refusal.value)
    assert "CANARY" not in str(refusal.value)


@pytest.mark.slow
@pytest.mark.parametrize("role", BLOCKS)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, role):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[kafka\]'"):
        loaded(tmp_path, role, {})
