"""Judging a run, and each thing that is done with a stored one, takes linear time however wide or deep the run is."""

from contextlib import suppress
from functools import cache

import pytest

from capybara_collector.analysis.detector_set import DetectorSet, PanelSettings
from capybara_collector.analysis.run import Run
from capybara_collector.cli.render.diff_report import print_diff
from capybara_collector.cli.render.run_report import print_run
from capybara_collector.debugger.blame import blame_run
from capybara_collector.debugger.cases import case_of
from capybara_collector.debugger.diff import diff_runs
from capybara_collector.debugger.expectations import Expectations
from capybara_collector.debugger.explain import explain
from capybara_collector.debugger.golden import check_run, golden_of
from capybara_collector.debugger.recorder import record
from capybara_collector.debugger.replay.player import Mode, Player, StoppedError
from capybara_collector.store.reader import read_store
from capybara_collector.viewer.web.page import run_page
from tests.support.harness import pass_through
from tests.support.linear_time import FACTOR, superlinear
from tests.support.otlp import root, trace_id, traces
from tests.support.run_shapes import SHAPES
from tests.support.stores import write

SIZE = 800


def replay(store, row, _):
    recording = record(store.load(row.key), row.trace)
    player = Player(recording, Mode())
    with suppress(StoppedError):  # where the shape records no reply or result
        for turn in reversed(recording.turns):
            player.turn_for(turn.asked)
        for use in reversed(recording.tools):
            player.outcome_of(use.tool, use.arguments[0])


# Each takes a store, a run and a variant of that run.
OPERATIONS = {
    "judge": lambda store, row, _: DetectorSet(PanelSettings()).judge(row.trace, Run(store.load(row.key).steps), True),
    "show": lambda store, row, _: (print_run(store, row, False), print_run(store, row, True)),
    "diff": lambda store, a, b: print_diff(diff_runs(store.load(a.key), store.load(b.key))),
    "blame": lambda store, row, _: blame_run(store.load(row.key), store.findings(row.key)),
    "explain": lambda store, row, _: explain(store.load(row.key)),
    "export": lambda store, row, _: case_of(store, [row], record(store.load(row.key), row.trace), Expectations(["x"])),
    "check": lambda store, a, b: check_run(golden_of(store, a), store, b),
    "replay": replay,
    "page": lambda store, row, _: run_page(store, row),
}


def stored_pair(folder, shape, size):
    """The path of a store that holds the runs `a` and `b`."""
    requests = []
    for variant in "ab":
        requests.append(request := traces(*SHAPES[shape](size, variant), root()))
        for each in request.resource_spans[0].scope_spans[0].spans:
            each.trace_id = trace_id(variant)
    sink = pass_through(folder, requests, {"normalise": {}, "price": {}, "detect": {}})
    write(path := folder / "capybara.db", sink.views, sink.findings)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape(shape, tmp_path, caplog, capsys):
    made = cache(lambda size: stored_pair(tmp_path / str(size), shape, size))

    def growth(operation):
        def work(path):
            with read_store(path) as store:
                operation(store, *(store.resolve(trace_id(variant).hex()) for variant in "ab"))

        # Each attempt loads the run afresh, so two stores serve them all.
        return superlinear(work, lambda size: made(SIZE if size >= SIZE else SIZE // FACTOR), SIZE)

    slow = {name: found for name, operation in OPERATIONS.items() if (found := growth(operation))}
    capsys.readouterr()
    assert slow == {}
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []
