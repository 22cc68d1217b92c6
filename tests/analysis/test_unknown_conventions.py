"""Spans of no known convention, what `coverage` says that a run lacks, and folded plumbing."""

import json

import pytest

from capybara_collector.pipeline.codec import encode_json
from tests.end_to_end.test_recorded_traffic import shown
from tests.support.otlp import calls, llm, root, says, span, tool, traces
from tests.support.process import cli, cli_json

ASKED, SAID = {"role": "user", "content": "When is the ferry?"}, {"role": "assistant", "content": "At 22:40."}
CHAT = {"model": "gpt-4o", "choices": [{"message": SAID}], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
GEMINI = {
    "candidates": [{"content": {"role": "model", "parts": [{"text": "At 22:40."}]}}],
    "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100},
    "modelVersion": "gemini-2.5-flash",
}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": ASKED["content"]}]}]}
COUNTS = {"acme.model": "gpt-4o", "acme.usage.input_tokens": 1000, "acme.usage.output_tokens": 100}


@pytest.mark.parametrize(
    "attributes",
    [
        {"acme.request": json.dumps({"messages": [ASKED]}), "acme.response": json.dumps(CHAT)},
        {"http.request.body": json.dumps(CONTENTS), "http.response.body": json.dumps(GEMINI)},
        {"inputs": str([ASKED]), "result": str(CHAT)},
        COUNTS | {"raw.messages": str([ASKED]), "raw.role": "assistant", "raw.content": str([{"text": "At 22:40."}])},
        COUNTS | {"acme.prompt": ASKED["content"], "acme.completion": SAID["content"]},
        COUNTS | {f"x.messages.0.{k}": v for k, v in ASKED.items()} | {f"x.output.0.{k}": v for k, v in SAID.items()},
    ],
)
def test_a_span_that_holds_messages_or_usage_is_a_model_call(attributes, tmp_path):
    run = shown(tmp_path, [traces(span("root"), span("call", attributes))])
    assert (run["question"], run["final_answer"]) == (ASKED["content"], SAID["content"])
    assert (run["llm_calls"], run["tokens_in"], run["tokens_out"]) == (1, 1000, 100)
    assert run["cost_usd"] > 0


@pytest.mark.parametrize(
    "attributes",
    [
        {"history.messages": json.dumps([ASKED, SAID])},
        {"trim.input": json.dumps([ASKED, SAID]), "trim.output": json.dumps([ASKED])},
        {"car.model": "T", "request.body": '{"messages": [{"type": "sms"}]}', "response.body": '{"role": "admin"}'},
        {"openinference.span.kind": "CHAIN", "output.value": json.dumps(CHAT)},
    ],
)
def test_a_span_that_only_handles_messages_is_none(attributes, tmp_path):
    run = shown(tmp_path, [traces(root(), llm("turn", [ASKED], "At 22:40."), span("other", attributes, at=5))])
    assert (run["llm_calls"], run["tokens_in"]) == (1, 100)


def test_a_span_that_adds_up_the_calls_beneath_it_is_an_agent(tmp_path):
    worker = span("worker", {"gen_ai.operation.name": "invoke_agent"}, parent="total")
    spans = (
        span("root"),
        span("total", COUNTS),
        worker,
        llm("turn", [ASKED], "Now.", parent="worker", tokens=(1000, 100)),
    )
    run = shown(tmp_path, [traces(*spans)])
    assert (run["llm_calls"], run["tokens_in"]) == (1, 1000)


def test_a_span_that_names_a_tool_and_holds_its_result_is_a_tool_call(tmp_path):
    attributes = {"acme.tool_name": "timetable", "acme.args": '{"day": 2}', "acme.result": "22:40"}
    [node] = shown(tmp_path, [traces(root(), span("step", attributes))])["tree"][0]["children"]
    assert (node["tool"], node["inputs"][0]["text"], node["outputs"][0]["text"]) == ("timetable", '{"day":2}', "22:40")


def test_a_tool_span_without_arguments_shows_those_of_the_models_call(tmp_path):
    bare = span("run", {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "timetable"}, at=2)
    run = shown(tmp_path, [traces(root(), llm("turn", [ASKED], calls("timetable", {"day": 2})), bare)])
    assert run["tree"][0]["children"][1]["inputs"][0]["text"] == '{"day":2}'


def test_langchain_messages_as_langfuse_records_them(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "timetable", "arguments": "{}"}}
    asking = {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [call]}}
    result = {"role": "timetable", "content": "Error: offline", "additional_kwargs": {}}
    turns = llm("ask", [ASKED], asking, at=1), llm("answer", [ASKED, asking, result], "Sorry.", at=2)
    assert shown(tmp_path, [traces(root(), *turns)])["failed_tools"] == ["timetable"]


def test_codex_spans(tmp_path):
    dispatch = span("dispatch_tool_call_with_state", at=2)
    result = {"event.name": "codex.tool_result", "tool_name": "exec_command", "success": "false"}
    dispatch.events.add(name="event tool_result.rs:54", attributes=span("", result).attributes)
    usage = {"gen_ai.usage.input_tokens": 8000, "gen_ai.usage.output_tokens": 80}
    run = shown(
        tmp_path, [traces(span("root"), span("handle_responses", usage), span("handle_responses", id="2"), dispatch)]
    )
    assert (run["llm_calls"], run["tokens_in"], run["failed_tools"]) == (1, 8000, ["exec_command"])


def imported(folder, *spans, scope="test"):
    (folder / "traces.json").write_bytes(encode_json(traces(*spans, scope=scope)))
    cli("import", "traces.json", cwd=folder)  # which reports a file with no agent run, but stores it


BARE_CALL = span("chat", {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"})


@pytest.mark.parametrize(
    ("spans", "scope", "missing", "advice"),
    [
        ([root(), llm("turn", [ASKED], "At 22:40.")], "test", [], "Nothing is missing"),
        ([root(), BARE_CALL], "haystack", ["no_messages", "no_usage"], "HAYSTACK_CONTENT_TRACING_ENABLED"),
        ([root(), llm("turn", [ASKED], calls("Verdict", {}))], "test", ["no_answer"], "Record what the agent returns"),
        ([root(), tool("timetable", {}, "22:40")], "autogen-core", ["no_model_calls", "no_answer"], "AutoGen does not"),
        ([span("root", {"acme.step": 1})], "acme", ["no_model_calls", "no_answer"], "map their attributes"),
    ],
)
def test_coverage_says_what_is_missing_and_what_to_do(spans, scope, missing, advice, tmp_path):
    imported(tmp_path, *spans, scope=scope)
    assert [gap["type"] for gap in cli_json("coverage", cwd=tmp_path)["missing"]] == missing
    assert advice in " ".join(cli("coverage", cwd=tmp_path).stdout.split())


def test_show_folds_plumbing_but_not_what_failed_or_was_slow(tmp_path):
    relays = [span(f"relay{n}", parent=f"relay{n - 1}" if n else "root") for n in range(12)]
    notable = [span("broke", error="refused"), span("waited", took=500)]
    imported(tmp_path, root(), *relays, *notable, llm("turn", [says("user", "When?")], "Now.", parent="relay11"))
    folded = cli("show", "latest", cwd=tmp_path).stdout
    assert "relay" not in folded
    assert all(word in folded for word in ("turn", "broke", "waited", "12 spans of framework plumbing"))
    assert cli("show", "latest", "--unfold", cwd=tmp_path).stdout.count("relay") == 12
