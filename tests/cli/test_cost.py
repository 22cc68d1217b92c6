"""The `cost` and `coverage` commands."""

import pytest

from capybara_collector.processors.normalise.rules import built_in
from capybara_collector.store.queries.coverage import DECLARING_KEYS
from tests.support.harness import pass_through
from tests.support.otlp import llm, root, span, tool, traces
from tests.support.process import cli, cli_json
from tests.support.stores import exporter_of, fill, sql, store_in

DAY = 86_400
CACHED = {"gen_ai.usage.cache_read.input_tokens": 400_000, "gen_ai.usage.cache_write.input_tokens": 100_000}
RATES = {"models": {"big": {"input": 10, "output": 50, "cache_read": 1, "cache_write": 20}}}


def fill_folder(folder):
    """The first call is at 14:13 UTC on 21 September 2026, and costs $5 + $0.40 + $2 + $5."""
    session = traces(
        root(took=2 * DAY),
        llm("first", [], "a", model="big", tokens=(1_000_000, 100_000), extra=CACHED),
        tool("delegate", {}, "done", at=DAY, took=9),
        span("helper", {"gen_ai.operation.name": "invoke_agent"}, parent="delegate", at=DAY, took=8),
        llm("inner", [], "b", model="big", tokens=(100_000, 0), parent="helper", at=DAY),
    )
    other = traces(
        llm("odd", [], "c", model="unheard-of", trace="u", parent=None),
        span("own", {"acme.step": "plan", "acme.prompt": "x" * 999, "http.route": "/"}, trace="u", parent="odd"),
        span("chain", {"openinference.span.kind": "CHAIN", "metadata": "{}"}, trace="u", parent="odd"),
        service="lab",
    )
    pass_through(folder, [session, other], {"normalise": {}, "price": RATES}, exporter_of(store_in(folder)))


def test_the_cost_is_split_by_cause_and_a_partial_sum_is_not_the_cost(filled):
    report = cli_json("cost", "--by", "service", cwd=filled)
    shop, lab = report["by"]["service"]
    parts = [shop[f"{part}_usd"] for part in ("cost", "input", "cache_read", "cache_write", "output", "subagent")]
    assert parts == pytest.approx([13.4, 6, 0.4, 2, 5, 1])
    assert (lab["cost_usd"], report["total"]["cost_usd"], report["total"]["unpriced_calls"]) == (None, None, 1)
    text = cli("cost", cwd=filled).stdout
    assert text.startswith("≥$13.40 for 3 calls in 2 runs")
    assert "1 unpriced call (unheard-of)" in text


@pytest.mark.parametrize(("zone", "days"), [("UTC0", ["21", "22"]), ("AAA-12", ["22", "23"])])
def test_a_call_counts_on_its_own_local_day(filled, zone, days):
    rows = cli_json("cost", "--by", "day,model", "--model", "BIG", cwd=filled, env={"TZ": zone})["by"]["day,model"]
    assert [row["day"] for row in rows] == [f"2026-09-{day}" for day in days]


def test_since_chooses_calls_and_not_runs(filled):
    assert cli_json("cost", "--since", "2026-09-22T00:00Z", cwd=filled)["total"]["cost_usd"] == pytest.approx(1)


@pytest.mark.parametrize("refresh", [True, False])
def test_since_is_exact_to_the_second(tmp_path, database, refresh):
    calls = [llm(f"call{n}", [], "a", at=at) for n, at in enumerate([0, 30, 60, 3600])]
    fill(tmp_path, traces(root(took=DAY), *calls), refresh=refresh)
    assert cli_json("cost", "--since", "2026-09-21T14:13:40Z", cwd=tmp_path)["total"]["calls"] == 3


def test_a_stale_run_is_exact(tmp_path, database):
    fill_folder(tmp_path)
    settled = cli_json("cost", cwd=tmp_path)
    sql(store := store_in(tmp_path), "UPDATE runs SET due_ms = 1 WHERE id = 1")
    sql(store, "UPDATE calls SET cost_usd = 99 WHERE run = 1")
    assert sql(store, "UPDATE spending SET priced_usd = 99 WHERE run = 1 RETURNING 1")
    assert cli_json("cost", cwd=tmp_path) == settled


def test_an_unknown_grouping_is_refused(filled):
    done = cli("cost", "--by", "colour", cwd=filled)
    assert done.returncode == 2
    assert "no run has the key 'colour'" in done.stderr


def test_coverage_names_what_was_not_understood(filled):
    report = cli_json("coverage", cwd=filled)
    assert (report["typed"], report["spans"]) == (6, 8)
    assert [(each["namespace"], each["keys"]) for each in report["unmapped"]] == [
        ("acme", ["acme.prompt", "acme.step"])
    ]
    assert "mapping.toml" in cli("coverage", cwd=filled).stdout


def test_coverage_knows_every_key_that_declares_a_kind():
    declaring = {r.attr for each in built_in() for r in each.kind if r.kind in ("other", "embedding") and not r.guess}
    assert declaring - {"@name", "gen_ai.tool.name"} == DECLARING_KEYS
