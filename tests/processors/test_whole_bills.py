"""A cost is either the whole bill, under the right model, or unknown."""

import json

import pytest
from google.protobuf.json_format import MessageToJson

from tests.conformance.frameworks import FRAMEWORKS
from tests.support.otlp import span, traces
from tests.support.process import cli, cli_json


def import_call(folder, model, usage):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "capybara.usage": json.dumps(usage)}
    (folder / "call.json").write_text(MessageToJson(traces(span("chat", attributes))))
    cli_json("import", "call.json", cwd=folder)


def import_recording(folder, framework, scenario):
    requests = FRAMEWORKS[framework].recording["runs"][scenario]["requests"]
    (folder / "traces.jsonl").write_text("\n".join(map(json.dumps, requests)))
    cli_json("import", "traces.jsonl", cwd=folder)


@pytest.mark.parametrize(
    ("model", "key", "tier"), [("claude-haiku-4-5", "speed", "fast"), ("gpt-4o", "service_tier", "flex")]
)
def test_a_tier_with_no_listed_price_is_unpriced(tmp_path, model, key, tier):
    import_call(tmp_path, model, {"input_tokens": 900, "output_tokens": 70, key: tier})
    assert cli_json("cost", cwd=tmp_path)["total"]["unpriced_calls"] == 1
    assert f"in the {tier} tier" in " ".join(cli("show", "latest", cwd=tmp_path).stdout.split())


def test_an_iteration_of_an_unknown_type_is_not_added_to_the_counts_that_it_repeats(tmp_path):
    counts = {"input_tokens": 900, "output_tokens": 70}
    import_call(tmp_path, "claude-sonnet-4-6", counts | {"iterations": [counts | {"type": "step"}]})
    assert cli_json("cost", cwd=tmp_path)["total"]["tokens_in"] == 900


@pytest.mark.parametrize("framework", ["langchain_langsmith", "langchain_langfuse"])
def test_an_advisor_is_listed_under_its_own_model(tmp_path, framework):
    import_recording(tmp_path, framework, "advisor")
    report = cli_json("cost", "--by", "model", cwd=tmp_path)
    assert {row["model"]: (row["tokens_in"], row["cost_usd"]) for row in report["by"]["model"]} == {
        "claude-sonnet-4-6": (9000, pytest.approx((9000 * 3 + 700 * 15) / 1e6)),
        "claude-opus-5": (31337, pytest.approx((31337 * 5 + 900 * 25) / 1e6)),
    }
    assert report["total"]["calls"] == 1


def test_an_output_count_from_the_start_of_a_stream_is_not_priced(tmp_path):
    import_recording(tmp_path, "claude_agent_sdk", "messages agent")
    total = cli_json("cost", cwd=tmp_path)["total"]
    assert (total["cost_usd"], total["unpriced_calls"]) == (None, 1)
