"""A run past the limit is stored whole, and nothing that was worked out from a part of it passes for the whole."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.analysis.long_runs import first_steps, is_too_long
from capybara_collector.pipeline import limits
from capybara_collector.pipeline.model import Step
from tests.support.process import cli, cli_json


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 3)), max_size=30))
def test_only_distinct_steps_count_against_the_limit(versions):
    steps = [Step(str(span), "", "s", 0, end) for span, end in versions]
    with patch.object(limits, "MAX_RUN_STEPS", 5):
        kept = first_steps(steps)
        assert len(kept) <= 6
        assert is_too_long(kept) == (len({step.span for step in steps}) > 5)
        if not is_too_long(kept):
            assert dict(sorted((s.span, s.end) for s in kept)) == dict(sorted((s.span, s.end) for s in steps))


@pytest.mark.slow
def test_totals_findings_and_commands_say_that_a_run_is_too_long(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from capybara_collector.pipeline import limits\nlimits.MAX_RUN_STEPS = 20\n"
    )
    call = {"kind": "llm", "model": "gpt-4o", "tokens_in": 1000}
    spans = [call | {"run": run, "span": str(n)} for run, size in (("long", 50), ("full", 20)) for n in range(size)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, spans)))
    here = {"cwd": tmp_path, "env": {"PYTHONPATH": tmp_path}}
    assert cli_json("import", "a.jsonl", **here)["spans"] == 70
    assert cli("analyse", **here).returncode == 0

    runs = {run["id"]: run for run in cli_json("runs", **here)}
    long, full = runs["long"], runs["full"]
    assert (long["spans"], long["cost_usd"], long["findings"]) == (50, None, [limits.TOO_LONG])
    assert long["label"].startswith("[totals cover the first 20 spans]")
    assert (full["spans"], full["cost_usd"], full["findings"]) == (20, pytest.approx(0.05), [])
    assert cli("cost", **here).stdout.startswith("≥")
    assert cli("findings", "--fail-on", "loop", **here).returncode == 1
    assert cli("show", "long", **here).returncode == 0
    assert "over 20 spans" in cli("diff", "long", "full", **here).stderr
