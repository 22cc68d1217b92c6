"""Inferring a tool's result schema across runs, and storing it. corpus/ has the rules' cases."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.analysis.shapes.declared import DECLARED
from capybara_collector.analysis.shapes.inferred_schema import advance
from capybara_collector.analysis.shapes.shape import SHAPE
from capybara_collector.analysis.signals import Lens, Reading
from capybara_collector.pipeline.model import Body, Message, Step
from capybara_collector.pipeline.view import View
from tests.support.harness import pass_through
from tests.support.otlp import root, tool, trace_id, traces

OLD, NEW = {"canary_fare": 3.5, "seats": 2}, {"amount": 3.5, "seats": 2}
KEEP = {"normalise": None, "redact": None, "detect": None}
DROP = KEEP | {"redact": {"content": "drop"}}
LENS = Lens(b"key")


def run(number, *results, service="rail", **options):
    trace, at = f"run {number}", number * 100
    calls = [
        tool("get_fare", {"n": n}, result, trace=trace, at=at + 1 + n, id=f"call {n}", **options)
        for n, result in enumerate(results)
    ]
    return traces(*calls, root(trace=trace, at=at, took=50), service=service)


def sent(folder, *requests, processors=KEEP):
    return [finding for batch in pass_through(folder, requests, processors).batches for finding in batch.findings]


def test_a_new_shape_is_reported_once_and_then_adopted(tmp_path):
    [finding] = sent(tmp_path, *(run(n, NEW, NEW) if n > 2 else run(n, OLD) for n in (4, 1, 5, 3, 2)))
    assert (finding.trace, finding.summary) == (trace_id("run 3").hex(), "get_fare no longer returns `canary_fare`")


@pytest.mark.parametrize(("text", "count"), [("No results found.", 0), ("No fares available today", 0), ("Fare: 3", 1)])
def test_saying_that_nothing_was_found_is_not_malformed(tmp_path, text, count):
    assert len(sent(tmp_path, run(1, OLD, OLD, text))) == count


@pytest.mark.parametrize(
    ("before", "after", "count"),
    [
        ({"fields": ["canary_fare", "seats"]}, {"fields": ["amount", "seats"]}, 0),
        ({"includeFare": True}, {}, 0),
        ({"fields": "all", "route": 1}, {"route": 2, "fields": "all"}, 1),
        ({"route": "north"}, {"route": "south"}, 1),
    ],
)
def test_results_are_compared_only_if_the_same_fields_were_asked_for(tmp_path, before, after, count):
    calls = tool("get_fare", before, OLD, id="a", at=1), tool("get_fare", after, NEW, id="b", at=3)
    assert len(sent(tmp_path, traces(*calls, root()), processors=DROP)) == count


def test_the_shape_outlives_a_restart_and_a_run_judged_again_keeps_its_findings(tmp_path):
    runs = [run(1, OLD), run(2, OLD), run(3, NEW), run(4, *[NEW | {"offer": "x"}] * 12)]
    assert [len(sent(tmp_path, each)) for each in runs] == [0, 0, 1, 0]
    assert [sent(tmp_path, each) for each in reversed(runs)] == [[]] * 4


def test_a_field_that_was_added_is_relied_on_in_time(tmp_path):
    wider = OLD | {"offer": "x"}
    assert not sent(tmp_path / "soon", run(1, OLD, wider), run(2, OLD))
    assert len(sent(tmp_path / "later", run(1, OLD, *[wider] * 10), run(2, OLD))) == 1


def test_a_tool_with_two_forms_is_reported_only_once(tmp_path):
    assert len(sent(tmp_path, *(run(n, OLD, NEW) for n in range(4)))) == 1


def test_an_mcp_result_has_the_shape_of_what_it_holds(tmp_path):
    wrapped = [{"content": [{"type": "text", "text": json.dumps(each)}], "isError": False} for each in (OLD, NEW)]
    assert [finding.type for finding in sent(tmp_path, run(1, *wrapped, {"content": []}))] == ["drift", "empty_payload"]


def test_two_services_tools_of_one_name_are_apart(tmp_path):
    assert not sent(tmp_path, run(1, OLD), run(2, NEW, service="bus"), run(3, OLD))


def test_another_key_starts_the_learning_over(tmp_path):
    (tmp_path / "state").mkdir()
    for number, key in enumerate((b"one", b"two")):
        (tmp_path / "state" / "key").write_bytes(key)
        assert not sent(tmp_path, run(number, OLD))


@pytest.mark.parametrize(
    "extra", [{}, {"capybara.schema": '{"required": ["canary_fare"]}'}], ids=["learned", "declared"]
)
def test_without_content_the_fingerprint_is_the_same_and_no_key_is_kept(tmp_path, extra):
    runs = [run(1, OLD, extra=extra), run(2, NEW, extra=extra)]
    [kept] = sent(tmp_path / "keep", *runs)
    [dropped] = sent(tmp_path / "drop", *runs, processors=DROP)
    assert (dropped.id, dropped.fingerprint) == (kept.id, kept.fingerprint)
    assert ("canary" in kept.summary, "canary" in dropped.summary) == (True, False)
    assert not any(b"canary" in path.read_bytes() for path in (tmp_path / "drop").rglob("*") if path.is_file())


def json_values(keys, words):
    scalars = st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | words
    return st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4))


RESULTS = json_values(st.sampled_from(["a", "b", "name"]) | st.text(max_size=4), st.text(max_size=2)).map(json.dumps)
KEYWORDS = ["type", "required", "properties", "items", "anyOf", "allOf", "$ref", "additionalProperties", "a"]
SCHEMAS = json_values(st.sampled_from(KEYWORDS), st.sampled_from(["object", "integer", "#", "#/items", "a"]))


def shape_of(text):
    return SHAPE.extract(Reading("result", text, b"", LENS))


def declared(schema, text):
    view = View("", Step("", "", "", 0, 0), {}, {"capybara.schema": json.dumps(schema)}, b"")
    view.outputs = [Message(Body("result", text, b"", {}))]
    return DECLARED.extract(view, LENS)


@settings(max_examples=200)
@given(st.lists(RESULTS, max_size=4))
def test_a_result_never_drifts_from_itself(results):
    habit = b""
    for shape in filter(None, map(shape_of, results)):
        habit, _ = advance(habit, shape, False)
        _, again = advance(habit, shape, False)
        assert not again or again.type != "drift"


@given(SCHEMAS, RESULTS)
def test_any_schema_gives_a_verdict(schema, text):
    verdict = declared(schema, text)
    assert verdict in (None, True) or verdict[0] in ("drift", "malformed")


def test_a_schema_that_refers_to_itself_without_end_passes():
    assert declared({"anyOf": [{"$ref": "#"}] * 9, "allOf": [{"$ref": "#"}] * 9}, '{"a": 1}') is True


def test_a_huge_result_has_a_small_signal():
    wide = {f"group{a}": {f"{a}_{b}": 1 for b in "abcdefghij"} for a in "abcdefghijklmnopqrstuvwxyz"}
    assert len(shape_of(json.dumps([wide] * 100))) < 1000
