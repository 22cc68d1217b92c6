"""Finds stored runs that their pipeline has not evaluated yet, and waits for it to do so.

A store does not record that a run was evaluated. So the detectors are run here too, and must find nothing more.
"""

import time
from collections.abc import Sequence

from capybara_collector.analysis.detector_set import DetectorSet
from capybara_collector.analysis.run import Run
from capybara_collector.cli.pipelines.judging import judging_pipelines
from capybara_collector.debugger.blind_spots import BlindSpot
from capybara_collector.debugger.gate import Gate
from capybara_collector.pipeline.plan import Plan
from capybara_collector.processors.detect.completion import learned_types
from capybara_collector.store.queries.stored_run import read_steps
from capybara_collector.store.reader import Reader, RunRow, read_store

_NEWEST = 500  # by arrival
_PATIENCE_SECONDS = 6.0
_POLL_SECONDS = 0.1
_DELIVERY_SECONDS = 1.0  # from a run's evaluation until its findings are stored

_OPEN = "still_open", "no root span yet, so more may come", "Wait for the run to end, or leave it out with --until."
_NOT_EVALUATED = (
    "not_evaluated",
    "not evaluated yet",
    "Try again, or run `capybara analyse`. If the pipeline has its own detector settings, name its file with -c.",
)


def wait_for_evaluation(store: Reader, rows: Sequence[RunRow], gate: Gate, plan: Plan) -> list[BlindSpot]:
    """Wait a few seconds at most for these runs' findings, and return the runs that are still not evaluated."""
    if not (judging := judging_pipelines(plan.pipelines)):
        return []
    settings = judging[0][1]
    detectors = DetectorSet(settings.detectors)
    newest = {row.key: row for row in sorted(rows, key=lambda row: row.key)[-_NEWEST:]}
    ages = {key: abs(store.now - row.end_ns) / 1e9 for key, row in newest.items()}
    expected: dict[int, set[str]] = {}
    still_open = []
    for key, steps in read_steps(store.db, list(newest)).items():
        if not (run := Run(steps)).has_root and ages[key] < settings.idle:
            still_open.append(newest[key].id)
        else:
            found = detectors.judge(newest[key].trace, run, ended=True)
            expected[key] = {each.type for each in found if gate.fails_on(each.type, each.severity)} - learned_types()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    youngest = min(ages.values(), default=_PATIENCE_SECONDS)
    time.sleep(min(max(settings.settle + _DELIVERY_SECONDS - youngest, 0), _PATIENCE_SECONDS))
    while (late := _lacking(store, expected)) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    spots = BlindSpot(*_OPEN, still_open), BlindSpot(*_NOT_EVALUATED, [newest[key].id for key in late])
    return [spot for spot in spots if spot.runs]


def _lacking(store: Reader, expected: dict[int, set[str]]) -> list[int]:
    with read_store(store.location) as now:
        return [key for key, types in expected.items() if types and types - {each.type for each in now.findings(key)}]
