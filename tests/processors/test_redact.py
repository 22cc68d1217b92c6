import json
import re
import tomllib

import pytest
from msgspec.structs import replace
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from pydantic import ValidationError

from capybara_collector.pipeline import findings
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.values import to_dict, to_pairs
from capybara_collector.processors.redact.allowlist import AllowList
from capybara_collector.processors.redact.settings import RedactSettings
from tests.support.captures import captures
from tests.support.fake_secrets import AWS, CARD, GITHUB
from tests.support.harness import pass_through
from tests.support.otlp import calls, event, llm, logs, returns, says, span, spans_of, traces
from tests.support.process import ROOT

DROP = {"content": "drop"}
AWS_MASK = "[REDACTED:aws_access_key]"


def redacted(folder, request, settings=None, before=()):
    return pass_through(folder, [request], {**dict.fromkeys(before), "redact": settings}).batches[0]


def attributes(folder, values, settings=None):
    return to_dict(spans_of(redacted(folder, traces(span("s", values)), settings).request)[0].attributes)


def shown(views):
    bodies = [(m.body.text, m.call_id, m.name) for view in views for m in (*view.inputs, *view.outputs)]
    return repr(views) + repr(bodies)


def with_unknown_field(message, text):
    message.MergeFromString(b"\xfa\x7f" + bytes([len(text)]) + text.encode())


def everywhere(text):
    """A request of each data type, with `text` in every place that can hold it."""
    values = {text: 1, "a": text, "b": [text, {text: [text]}], "c": text.encode(), "gen_ai.tool.name": text}
    pairs = to_pairs(values)
    one = llm(text, [says("user", text), calls(text, {text: text}, text), returns(text, text)], text, error=text)
    one.attributes.extend(pairs)
    one.trace_state = text
    one.events.add(name=text, attributes=pairs)
    one.links.add(trace_state=text, attributes=pairs)
    for message in (one, one.status, one.attributes[0], one.attributes[0].value):
        with_unknown_field(message, text)
    record = event(text, {"content": text}, values, span="s")
    record.severity_text = text
    metrics = ExportMetricsServiceRequest()
    metric = metrics.resource_metrics.add().scope_metrics.add().metrics.add(name=text, description=text, unit=text)
    metric.metadata.extend(pairs)
    metric.histogram.data_points.add(attributes=pairs, count=3).exemplars.add(filtered_attributes=pairs)
    requests = dict(zip(DataType, [traces(one, service=text), logs(record), metrics], strict=True))
    for data_type, request in requests.items():
        for resource, group, _ in Batch(data_type, request, "otlp").scopes():
            resource.schema_url = group.schema_url = group.scope.name = group.scope.version = text
            resource.resource.attributes.extend(pairs)
            group.scope.attributes.extend(pairs)
    return list(requests.values())


@pytest.mark.parametrize("before", [(), ("normalise",)])
@pytest.mark.parametrize(
    ("settings", "text", "gone"),
    [
        ({}, AWS, AWS),
        ({}, f"card {CARD}", CARD),
        (DROP, GITHUB, GITHUB),
        (DROP, "what is my diagnosis?", "diagnosis"),
        ({"patterns": [r"\bMRN-\d+"]}, "MRN-20931", "20931"),
        ({"emails": True}, "ana@example.com", "ana@"),
    ],
    ids=["token", "card", "token in what stays", "prose", "pattern", "email"],
)
def test_nothing_is_left_anywhere_and_a_second_pass_changes_nothing(tmp_path, settings, text, gone, before):
    for request in everywhere(text):
        sent = request.SerializeToString()
        batch = redacted(tmp_path, request, settings, before)
        assert batch.size == 1
        assert gone.encode() not in batch.wire
        assert gone not in shown(batch.views)
        assert request.SerializeToString() == sent
        assert redacted(tmp_path / "downstream", batch.request, settings).wire == batch.wire


def test_a_batch_with_no_secret_passes_as_it_came(tmp_path):
    for request in everywhere("plain words"):
        assert redacted(tmp_path, request).request is request
    near_miss = traces(span("s", {"n": "4111111111111112", "time": 1_790_000_000 * 10**9}))
    assert redacted(tmp_path, near_miss).request is near_miss


def test_all_but_the_secret_stays_byte_for_byte(tmp_path):
    def request(secret, number):
        one = span("s", {"json": f'{{ "a":"\\u00e9\\/\\n{secret}" ,"n": {number} }}', "long": "x" * 300 + f" {secret}"})
        with_unknown_field(one, "from a newer SDK")
        return traces(span("before"), one, span("after"))

    assert redacted(tmp_path, request(AWS, CARD)).wire == request(AWS_MASK, 0).SerializeToString()


def test_credential_headers_and_integer_cards_are_masked(tmp_path):
    sent = {"http.request.header.cookie": ["a=b"], "headers": {"X-Api-Key": "abc"}, "cookie.count": 2, "n": int(CARD)}
    assert attributes(tmp_path, sent) == {
        "http.request.header.cookie": ["[REDACTED:value]"],
        "headers": {"X-Api-Key": "[REDACTED:value]"},
        "cookie.count": 2,
        "n": 0,
    }


@pytest.mark.parametrize("settings", [{}, DROP])
def test_a_repeated_message_gets_one_new_body_with_the_same_signals(tmp_path, settings):
    history = [says("user", f"key {AWS}")]
    request = traces(llm("a", history, "ok"), llm("b", history, "ok"))
    plain = pass_through(tmp_path, [request], {"normalise": {}}).views[0].inputs[0].body
    first, second = redacted(tmp_path, request, settings, ["normalise"]).views
    body = first.inputs[0].body
    assert body is second.inputs[0].body
    assert body.text == (None if settings else f"key {AWS_MASK}")
    assert first.step.inputs[0].signals is body.signals
    elsewhere = redacted(tmp_path / "other", request, settings, ["normalise"]).views[0].inputs[0].body
    assert len({plain.key, body.key, elsewhere.key}) == 3


@pytest.mark.parametrize("value", ['say \\"x"', 12.5, None, {"a": ["}", {"b": 1}]}, []])
def test_users_keys_are_masked_at_any_depth_of_json(tmp_path, value):
    def sent(secret):
        inner = {"Contraseña": secret, "ssn": secret, "ssn_known": True}
        return {"user.SSN": secret, "json": json.dumps({"ssn": secret, "inner": json.dumps(inner), "z": 1})}

    kept = attributes(tmp_path, sent(value), {"keys": ["ssn", "contraseña"]})
    assert kept["json"] == sent("[REDACTED:value]")["json"]
    assert kept["user.SSN"] in ("[REDACTED:value]", ["[REDACTED:value]"])


def test_users_keys_are_masked_in_python_dicts_and_cut_off_json(tmp_path):
    kept = attributes(tmp_path, {"a": "got {'ssn': '12', 'b': 1}", "b": '{"ssn": "123-4'}, {"keys": ["ssn"]})
    assert kept == {"a": "got {'ssn': '[REDACTED:value]', 'b': 1}", "b": '{"ssn": "[REDACTED:value]"'}


def test_a_greedy_or_anchored_pattern_cannot_break_json(tmp_path):
    sent = {"json": json.dumps({"a": "pin: 12", "b": json.dumps(["José", 77123]), "c": 1})}
    kept = attributes(tmp_path, sent, {"patterns": ["pin: .*", "^José$", r"77\d+", "[A-Z]{8}"]})
    assert json.loads(kept["json"]) == {"a": "[REDACTED:pattern]", "b": '["[REDACTED:pattern]", 0]', "c": 1}


@pytest.mark.parametrize("pattern", ["(", "x*"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(ValidationError, match="regular expression"):
        RedactSettings(patterns=[pattern])


def test_phone_numbers_are_masked_on_request(tmp_path):
    sent = {"a": "+44 20 7946 0958, (415) 555-0134 or 020 7946 0958", "b": "2026-01-15 10.0.0.1 +1234.56789 1790000000"}
    assert attributes(tmp_path, sent) == sent
    masked = attributes(tmp_path, sent, {"phone_numbers": True})
    assert masked == sent | {"a": "{0}, {0} or {0}".format("[REDACTED:phone_number]")}


def test_dropping_keeps_known_keys_with_values_of_their_shape(tmp_path):
    safe = {
        "gen_ai.usage.cache_read.input_tokens": 0,
        "llm.token_count.prompt_details.cache_write": 7,
        "ai.usage.inputTokenDetails.cacheReadTokens": 9,
        "gen_ai.request.temperature": 0.2,
        "gen_ai.request.model": "claude-sonnet-4-5@20250929",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.agent.name": "Research Analyst",
        "mlflow.spanType": '"LLM"',
        "http.route": "/v1/users/{id}",
        "capybara.run.id": "nightly run 7",
    }
    unsafe = {
        "salary": 91000,
        "gen_ai.usage.alice_balance": 5,
        "gen_ai.usage.input_tokens": "about five",
        "error.type": "no account for Alice",
        "tool.name": "look up the results for Alice",
        "user.id": "alice@example.com",
        "session.id": {"who": "alice"},
        "gen_ai.response.id": "https://example.com/alice",
        "capybara.finding.summary": "only on findings",
    }
    parameters = {"temperature": 0, "stop": ["Alice"], "Alice": 1, "model": "tell Alice"}
    kept = attributes(tmp_path, safe | unsafe | {"llm.invocation_parameters": json.dumps(parameters)}, DROP)
    assert kept == safe | {"llm.invocation_parameters": '{"temperature":0}'}


@pytest.mark.parametrize(
    ("name", "left"),
    [
        *(
            (name, name)
            for name in ("chat gpt-4o", "invoke_agent Senior Data Analyst", "GET /users/:id", "tools/call x")
        ),
        ("GET /search?q=rash", "GET"),
        ("GET /patients/20931", "GET"),
        ("resources/read file:///home/ana/will.txt", "resources/read"),
        ("SELECT * FROM users WHERE name = 'Ana'", "SELECT"),
        ("Summarise my biopsy", "redacted"),
        ("请帮我查询一下我的银行账户余额", "redacted"),
    ],
)
def test_a_name_stays_unless_it_is_a_sentence_query_or_url(tmp_path, name, left):
    batch = redacted(tmp_path, traces(span(name)), DROP, ["normalise"])
    assert (spans_of(batch.request)[0].name, batch.views[0].step.name) == (left, left)


def test_findings_from_upstream_lose_their_summary_and_carry_nothing_else(tmp_path):
    finding = Finding(
        "ab" * 16, "cd" * 8, "loop", "note", "It ran 5 times.", 9, "shop", "1", "get", "r", ("ef" * 8,), 2
    )
    request = findings.to_request([finding])
    spans_of(request)[0].attributes.extend(to_pairs({"capybara.finding.extra": "private", "note": "private"}))
    batch = redacted(tmp_path, request, DROP)
    assert batch.request == findings.to_request([replace(finding, summary="loop in get")])


def test_series_that_differ_only_in_dropped_attributes_stay_apart(tmp_path):
    request = ExportMetricsServiceRequest()
    metric = request.resource_metrics.add().scope_metrics.add().metrics.add(name="token.usage", unit="{token}")
    for who in ("ana", "bob", "ana"):
        metric.sum.data_points.add(as_int=5, attributes=to_pairs({"customer": who, "gen_ai.token.type": "input"}))
    kept = redacted(tmp_path, request, DROP).request.resource_metrics[0].scope_metrics[0].metrics[0]
    ana, bob, again = (to_dict(point.attributes) for point in kept.sum.data_points)
    assert (kept.name, kept.unit, kept.sum.data_points[0].as_int) == ("token.usage", "{token}", 5)
    assert ana == again != bob
    assert set(ana) == {"gen_ai.token.type", "capybara.series"}


def test_no_canary_of_real_traffic_survives_dropping_and_every_outline_does(tmp_path):
    requests = [request for capture in captures() for request in capture.requests()]
    canaries = {canary for capture in captures() for canary in capture.truth["canaries"]}
    kept = pass_through(tmp_path, requests, {"normalise": {}})
    dropped = pass_through(tmp_path, requests, {"normalise": {}, "redact": DROP})

    def canaries_in(sink):
        return canaries & set(re.findall(r"CANARY\w{4}", repr([b.wire for b in sink.batches]) + shown(sink.views)))

    def outlines(sink):
        fields = ("name", "kind", "model", "provider", "tool", "call_id", "finish", "usage", "service", "session")
        return [[getattr(view.step, field) for field in fields] for view in sink.views]

    assert (canaries_in(kept), canaries_in(dropped)) == (canaries, set())
    assert outlines(dropped) == outlines(kept)


def test_of_real_traffic_only_the_planted_secrets_are_masked(tmp_path):
    for capture in captures():
        if capture.truth["scenario"] in ("secret", "clean"):
            sink = pass_through(tmp_path, capture.requests(), {"normalise": {}, "redact": {}})
            for secret in capture.truth["secrets"]:
                assert secret not in repr([batch.wire for batch in sink.batches]) + shown(sink.views)
            assert ([batch.request for batch in sink.batches] != capture.requests()) == bool(capture.truth["secrets"])


def test_what_the_conventions_read_is_kept_for_a_capybara_downstream():
    """Unless it is content, or lies in a payload that may be a tool's."""
    read, content = set(), {"@name", "name", "body", "response", "all_messages_events"}
    for path in (ROOT / "processors/normalise/conventions").glob("*.toml"):
        rules = tomllib.loads(path.read_text())
        lists = [*rules.get("fields", {}).values(), *rules.get("model_call_fields", {}).values()]
        read |= {rule["attr"] for rule in rules.get("kind", [])} | {key for keys in lists for key in keys}
        content |= {key.partition("#")[0] for keys in rules.get("content", {}).values() for key in keys}
    allowed = AllowList("attributes")
    assert not {key for key in {each.partition("#")[0] for each in read} - content if not allowed[key]}
