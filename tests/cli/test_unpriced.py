"""Calls without a price: what the commands say of them, and how `analyse` prices them later."""

import json

import pytest

from capybara_collector.pipeline.codec import encode_json
from tests.support.otlp import llm, root, says, traces
from tests.support.process import cli, cli_json

pytestmark = pytest.mark.slow


def store(folder, **call):
    request = traces(root(), llm("chat", [says("user", "Hello?")], "Hello.", **call))
    (folder / "run.json").write_bytes(encode_json(request))
    cli_json("import", "run.json", cwd=folder)


def test_zero_tokens_are_shown_as_not_recorded(tmp_path):
    store(tmp_path, tokens=(0, 0))
    for command in (["show", "latest"], ["runs"], ["cost"], ["stats"], ["diff", "latest", "latest"]):
        assert "not recorded" in cli(*command, cwd=tmp_path).stdout, command
    runs, stats, cost = (cli_json(command, cwd=tmp_path) for command in ("runs", "stats", "cost"))
    for figures in (runs[0], stats[0], cost["total"]):
        assert (figures["tokens_in"], figures["cost_usd"], figures["unpriced_calls"]) == (None, None, 1)


def test_show_says_why_a_call_is_unpriced(tmp_path):
    store(tmp_path, extra={"gen_ai.usage.total_tokens": 50})
    why = "100 tokens in and 10 out do not add up to the stated 50"
    assert f"unpriced: {why}" in cli("show", "latest", cwd=tmp_path).stdout
    assert cli_json("show", "latest", cwd=tmp_path)["tree"][0]["children"][0]["unpriced_reason"] == why


def test_analyse_prices_again_as_rates_come_and_go(tmp_path):
    store(tmp_path, model="acme-1", tokens=(1000, 100))
    assert "no price is known for acme-1" in cli("show", "latest", cwd=tmp_path).stdout
    rates = tmp_path / "config/capybara/pricing.json"
    rates.parent.mkdir(parents=True)
    options = {"cwd": tmp_path, "env": {"XDG_CONFIG_HOME": str(tmp_path / "config")}}

    rates.write_text(json.dumps({"acme-1": {"input": 1, "output": 10}}))
    assert [cli_json("analyse", **options)["repriced"] for _ in range(2)] == [1, 0]
    for figures in (cli_json("show", "latest", **options), cli_json("cost", **options)["total"]):
        assert figures["cost_usd"] == pytest.approx(0.002)

    rates.unlink()
    assert "The cost of 1 run changed." in cli("analyse", **options).stdout
    assert cli_json("runs", **options)[0]["cost_usd"] is None
