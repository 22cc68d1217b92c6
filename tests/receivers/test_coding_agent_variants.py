"""Coding agents' logs that were scrubbed or have an early layout, and the other files that those agents write."""

import json

import pytest
from google.protobuf.json_format import MessageToJson

from tests.receivers.test_coding_agents import RECORDINGS, homes, logs_of, totals  # noqa: F401
from tests.support.otlp import span, traces
from tests.support.process import cli, cli_json
from tests.support.transcripts import write

TOOL = {"id": "item_0", "type": "command_execution", "command": "ls piers", "aggregated_output": "No such file"}
EXEC = [
    {"type": "turn.started"},
    {"type": "item.started", "item": TOOL},
    {"type": "item.completed", "item": TOOL | {"exit_code": 2, "status": "failed"}},
    {"type": "item.completed", "item": {"id": "item_1", "type": "agent_message", "text": "I found no list."}},
    {"type": "turn.completed", "usage": {"input_tokens": 900, "cached_input_tokens": 400, "output_tokens": 70}},
]


@pytest.mark.parametrize("name", ["codex-0.177", "copilot-1.0.102", "gemini-0.72", "qwen-0.15"])
@pytest.mark.parametrize(("time", "is_reported"), [("[scrubbed]", False), ("2027-01-04 at noon", True)])
def test_a_line_whose_time_cannot_be_read_still_counts(tmp_path, homes, name, time, is_reported):  # noqa: F811
    for path in logs_of(homes, name).rglob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        if "timetable has" in path.read_text():
            lines[::3] = [line | {"timestamp": time} if "timestamp" in line else line for line in lines[::3]]
        (copy := tmp_path / path.relative_to(homes)).parent.mkdir(parents=True, exist_ok=True)
        write(copy, lines)
    done = cli("import", tmp_path / name / RECORDINGS[name][0], cwd=tmp_path)
    assert ("RFC 3339" in done.stderr) == is_reported
    assert totals(tmp_path) == RECORDINGS[name][1:]
    assert all(run["start"].startswith("2027") for run in cli_json("runs", cwd=tmp_path))


def test_opencodes_parts_in_one_folder(tmp_path):
    call = {"id": "m2", "role": "assistant", "modelID": "gpt-4o", "tokens": {"input": 50, "output": 5}}
    files = {
        "session/p/s1.json": {"id": "s1", "projectID": "p"},
        "message/s1/1.json": {"id": "m1", "role": "user", "summary": {"body": "Count the piers"}},
        "message/s1/2.json": call,
        "part/a.json": {"id": "a", "messageID": "m2", "type": "text", "text": "Three."},
    }
    for second, (name, content) in enumerate(files.items()):
        (path := tmp_path / "storage" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content | {"time": {"created": 1_790_000_000_000 + second * 1000}}))
    done = cli("import", "storage", cwd=tmp_path)
    assert (done.returncode, "skipped" in done.stdout + done.stderr) == (0, False)
    shown = cli_json("show", "latest", cwd=tmp_path)
    assert (shown["question"], shown["final_answer"], shown["tokens_in"]) == ("Count the piers", "Three.", 50)


def test_the_output_of_codex_exec(tmp_path):
    path = write(tmp_path / "out.jsonl", [{"type": "thread.started", "thread_id": "t1"}, *EXEC])
    assert cli("import", path, cwd=tmp_path).returncode == 0
    shown = cli_json("show", "latest", cwd=tmp_path)
    facts = ("final_answer", "tool_calls", "failed_spans", "tokens_in", "tokens_out", "cost_usd")
    assert [shown[key] for key in facts] == ["I found no list.", 1, 1, 900, 70, None]


def test_the_output_of_codex_exec_gives_way_to_the_rollout(tmp_path, homes):  # noqa: F811
    logs = logs_of(homes, "codex-0.177")
    thread = min(logs.rglob("*.jsonl")).stem[-36:]
    path = write(tmp_path / "out.jsonl", [{"type": "thread.started", "thread_id": thread}, *EXEC])
    cli_json("import", path, logs, cwd=tmp_path)
    assert totals(tmp_path) == RECORDINGS["codex-0.177"][1:]
    assert all(run["start"].startswith("2027") for run in cli_json("runs", cwd=tmp_path))


def test_gemini_clis_own_traces_do_not_add_to_its_log(tmp_path, homes):  # noqa: F811
    about = {"gen_ai.request.model": "gemini-2.5-pro", "gen_ai.agent.name": "gemini-cli"}
    spans = [span(name, about | {"gen_ai.operation.name": name}) for name in ("llm_call", "tool_call")]
    (tmp_path / "traces.json").write_text(MessageToJson(traces(*spans, scope="gemini-cli")))
    cli_json("import", "traces.json", logs_of(homes, "gemini-0.72"), cwd=tmp_path)
    assert totals(tmp_path) == RECORDINGS["gemini-0.72"][1:]


def test_metrics_among_spans_are_no_problem(tmp_path):
    metric = {"type": "metric", "name": "gen_ai.client.token.usage", "dataPoints": [{"value": 1}]}
    call = {"type": "span", "traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat"}
    call |= {"startTime": [1_790_000_000, 0], "endTime": [1_790_000_001, 0]}
    call["attributes"] = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 12}
    done = cli("import", write(tmp_path / "otel.jsonl", [metric, call, metric]), cwd=tmp_path)
    assert (done.returncode, "problem" in done.stdout + done.stderr) == (0, False)
    assert totals(tmp_path) == (1, 1, 0, 12, 0)
