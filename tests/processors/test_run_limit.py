"""A live pipeline judges a run past the limit in part, says so, and passes all of it on."""

from capybara_collector.pipeline import limits
from tests.support import otlp
from tests.support.harness import pass_through


def test_detect_says_that_it_judged_in_part_and_drops_no_span(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RUN_STEPS", 20)
    more = [otlp.traces(otlp.tool("get", {"n": n}, f"row {n}", id=f"t{n}", at=10 + n)) for n in range(40)]
    requests = [otlp.traces(*otlp.improvising_run()), *more, otlp.traces(*otlp.improvising_run("short"))]
    sink = pass_through(tmp_path, requests, {"normalise": {}, "detect": {}})
    assert [each.trace for each in sink.findings if each.type == limits.TOO_LONG] == [otlp.trace_id("t").hex()]
    assert len(sink.views) == 48
