"""What a capture keeps of chunks and of time, as `show` gives it."""

import pytest

from tests.support.process import cli_json
from tests.support.sdk_capture import errors, program

pytestmark = pytest.mark.slow


def shown(folder, code):
    [id] = program(folder, code)
    [top] = cli_json("show", id, cwd=folder)["tree"]
    return {each["kind"]: each for each in (top, *top["children"])}


def test_a_chunk_keeps_its_id_and_score(tmp_path):
    code = """print(capybara.capture("q", "r", chunks=[
        {"id": 0, "content": "a", "score": 0.0},
        {"id": "other", "chunk_id": "own", "content": "b", "score": 0.1, "retrieval_score": 0.7},
        {"id": None, "content": "c", "score": None},
    ]))"""
    documents = shown(tmp_path, code)["retrieval"]["outputs"]
    assert [(each["call_id"], each.get("score")) for each in documents] == [("0", 0), ("own", 0.7), ("chunk_2", None)]


def test_stages_are_timed(tmp_path):
    code = """
        import time
        run = capybara.start("q"); time.sleep(0.05)
        run.chunks(["a"]); run.context("a q"); time.sleep(0.1)
        run.history(pre=[("user", "hi")]); run.cache({"chunk_0": True})
        print(run.response("r"))"""
    spans = shown(tmp_path, code)
    assert spans["retrieval"]["duration_ms"] >= 50 and spans["llm"]["duration_ms"] >= 100


@pytest.mark.parametrize(
    "code",
    [
        """print(capybara.capture("q", "r", chunks=["a"], tool_calls=[("t", {}, "ok", None, 30)],
            latency_ms=1030, retrieval_latency_ms=200, model_latency_ms=800))""",
        """run = capybara.start("q"); run.chunks(["a"], latency_ms=200); run.tool_call(("t", {}, "ok", None, 30))
print(run.response("r", latency_ms=800))""",
    ],
)
def test_stated_latencies_are_laid_out_in_order(tmp_path, code):
    spans = shown(tmp_path, code)
    assert [(kind, round(each["duration_ms"])) for kind, each in spans.items()] == [
        *[("agent", 1030), ("retrieval", 200), ("tool", 30), ("llm", 800)]
    ]


def test_a_bad_latency_costs_only_itself(tmp_path):
    spans = shown(tmp_path, 'print(capybara.capture("q", "r", latency_ms="slow", model_latency_ms=5))')
    assert spans["llm"]["duration_ms"] == 5 and "latency" in errors(tmp_path)
