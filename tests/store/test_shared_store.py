"""`html` and `sarif` read spans back from the pipeline's store, and show what they would without it."""

import re

import pytest

from tests.support.captures import captures
from tests.support.harness import pass_through
from tests.support.otlp import improvising_run, root, trace_id, traces
from tests.support.stores import exporter_of, fill, sql, store_in

DETECTING = {"normalise": {}, "detect": {}}
DROPPING = {"normalise": {}, "redact": {"content": "drop"}, "detect": {}}
TRACE = trace_id("t").hex()
SPANS = "SELECT span, event, digest, name, attributes FROM spans ORDER BY 1, 2"


def render(folder, requests, processors=DETECTING, store=None):
    exporters = {"html": {"directory": folder / "reports"}, "sarif": {"path": folder / "findings.sarif"}}
    pass_through(folder, requests, processors, exporters | (exporter_of(store) if store else {}))
    return {file.name: file.read_bytes() for file in [*(folder / "reports").iterdir(), folder / "findings.sarif"]}


def private(folder):
    return folder / "state/exporter.html/runs.db"


@pytest.mark.parametrize("restart", [False, True])
def test_the_output_is_the_same_and_only_flagged_runs_are_copied(tmp_path, database, restart):
    first, *rest = improvising_run()
    requests = [traces(first, root(trace="clean")), traces(*rest)]
    shown = []
    for name, store in ("alone", None), ("shared", store_in(tmp_path)):
        (tmp_path / name).mkdir()
        if restart:
            render(tmp_path / name, requests[:1], store=store)
        shown.append(render(tmp_path / name, requests[restart:], store=store))
    assert f"{TRACE}.html" in shown[0] and shown[0] == shown[1]
    assert sql(private(tmp_path / "shared"), "SELECT trace FROM runs") == [(TRACE,)]
    assert set(sql(private(tmp_path / "shared"), SPANS)) < set(sql(private(tmp_path / "alone"), SPANS))
    assert not (tmp_path / "capybara.db-wal").exists()


def test_runs_that_others_wrote_to_the_store_are_not_shown(tmp_path):
    store = fill(tmp_path, traces(*improvising_run(), *improvising_run("other")))
    shown = render(tmp_path, [traces(*improvising_run())], DROPPING, store)
    assert set(shown) == {f"{TRACE}.html", "index.html", "findings.sarif"}
    assert len(sql(private(tmp_path), SPANS)) == len(improvising_run())
    assert b"ACME" in store.read_bytes()
    assert not re.search(b"ACME|feed timed", b"".join([*shown.values(), private(tmp_path).read_bytes()]))


def test_spans_that_others_add_later_are_not_shown(tmp_path):
    first, *rest = improvising_run()
    store = fill(tmp_path, traces(root(trace="other")))
    render(tmp_path, [traces(first)], DROPPING, store)
    fill(tmp_path, traces(*rest))
    shown = render(tmp_path, [traces(*rest)], DROPPING, store)
    assert f"{TRACE}.html" in shown
    assert not re.search(b"ACME|feed timed", b"".join([*shown.values(), private(tmp_path).read_bytes()]))


def test_the_output_outlives_the_store(tmp_path):
    shown = render(tmp_path, [traces(*improvising_run())], store=tmp_path / "s.db")
    (tmp_path / "s.db").unlink()
    (tmp_path / "reports" / f"{TRACE}.html").unlink()
    assert render(tmp_path, [], store=tmp_path / "s.db") == shown


@pytest.mark.slow
def test_real_traffic_gets_the_same_pages(tmp_path):
    requests = [request for capture in captures() for request in capture.requests()]
    (tmp_path / "alone").mkdir()
    alone = render(tmp_path / "alone", requests)
    shared = render(tmp_path, requests, store=tmp_path / "s.db")
    assert len(alone) > 10 and set(alone) == set(shared)
    assert [name for name in alone if alone[name] != shared[name]] == []
