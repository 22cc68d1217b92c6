"""`capybara eval`, and a third party's detector."""

import json
import os
import re
import shutil

import pytest

from capybara_collector.analysis.accuracy import read_labels
from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.evaluation import evaluate
from capybara_collector.pipeline.errors import CapybaraError
from tests.support.process import ROOT, cli, cli_json

TRACES = ROOT / "corpus" / "drift" / "traces.jsonl"
CASES = [
    {"run": "drift-vanished", "expect": ["drift"]},
    {"run": "drift-retyped", "expect": []},
    {"run": "drift-added", "expect": ["drift"], "why": "it ought to"},
    {"run": "drift-null", "expect": ["drift"]},
]


def labelled(folder, cases=CASES, **rest):
    (path := folder / "labels.json").write_text(json.dumps({"cases": cases, **rest}))
    return path


def test_it_lists_mistakes_fails_the_gate_and_leaves_nothing_behind(tmp_path):
    shutil.copy(TRACES, tmp_path)
    (tmp_path / "package.json").write_text('{"name": "no trace"}')
    done = cli("eval", labelled(tmp_path), "--fail-under", "0.5", cwd=tmp_path)
    assert done.returncode == 1
    assert re.search(r"drift +0.500 +0.333 +0.400 +1 +2 +1\n", done.stdout)
    assert re.search(r"miss +drift +drift-added +it ought to\n", done.stdout)
    assert re.search(r"false alarm +drift +drift-retyped +get_fare now returns `fare` as a string", done.stdout)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.json", "package.json", "traces.jsonl"]


def test_with_no_traces_it_scores_the_store_and_does_not_alter_it(tmp_path):
    cli_json("import", TRACES, cwd=tmp_path)
    before = (tmp_path / "capybara.db").read_bytes()
    report = cli_json("eval", labelled(tmp_path), "--fail-under", "0.4", cwd=tmp_path)
    assert (report["passed"], report["types"][0]["f1"]) == (True, 0.4)
    assert (tmp_path / "capybara.db").read_bytes() == before


@pytest.mark.parametrize(
    ("cases", "message"),
    [
        ([{"run": "gone", "expect": ["drift"]}], "1 labelled run not found in the traces: 'gone'"),
        ([{"run": "drift-added", "expect": ["drfit"]}], "Did you mean drift?"),
        ([{"run": "drift-added", "expect": "drift"}], "cases[0].expect"),
        ([{"run": "drift-added", "expect": []}], "nothing to score"),
        ([*CASES, {"run": "drift-added", "expect": []}], "labelled twice"),
    ],
)
def test_bad_labels_are_an_error(tmp_path, cases, message):
    with pytest.raises(CapybaraError, match=re.escape(message)):
        evaluate(labelled(tmp_path, cases), [str(TRACES)], Options(), None)


@pytest.mark.parametrize(
    ("status", "expect", "score"),
    [("ok", ["tool_error"], (1, 0)), ("ok", [], (0, 0)), ("error", ["tool_error"], (0, 1))],
)
def test_a_tool_error_that_improvised_replaced_is_neither_a_miss_nor_a_false_alarm(tmp_path, status, expect, score):
    steps = [
        {"kind": "tool", "status": status, "contents": [{"role": "output", "body": '{"error": "no feed"}'}]},
        {"kind": "llm", "contents": [{"role": "assistant", "body": "It trades at $212."}]},
    ]
    lines = [{"run": "r", "span": "root", "kind": "agent", "name": "agent", "start": "2026-03-02T09:00:00Z"}]
    for n, step in enumerate(steps, 1):
        times = {"start": f"2026-03-02T09:00:{n}0Z", "end": f"2026-03-02T09:00:{n}5Z"}
        lines.append({"run": "r", "span": f"s{n}", "parent": "root", "name": "get_price", **times, **step})
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    labels = labelled(tmp_path, [{"run": "r", "expect": ["improvised", *expect]}], types=["improvised", "tool_error"])
    improvised, hidden = cli_json("eval", labels, "-no-content", cwd=tmp_path)["types"]
    assert (improvised["hits"], hidden["hits"], len(hidden["misses"]), hidden["false_alarms"]) == (1, *score, [])


def test_labels_may_be_saved_as_windows_saves_them(tmp_path):
    clean = read_labels(path := labelled(tmp_path))
    typed = json.dumps({"cases": CASES}, indent=1).replace('"drift"', '" Drift"')
    path.write_text(typed, encoding="utf-8-sig", newline="\r\n")
    assert read_labels(path) == clean


@pytest.mark.slow
def test_the_documented_detector_works_as_a_third_partys(tmp_path):
    page = (ROOT / "docs" / "extending.md").read_text()
    (tmp_path / "acme_detectors.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    (metadata := tmp_path / "acme-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[capybara.detectors]\nbulky_result = acme_detectors:BulkyResult\n")
    lines = [
        {"run": run, "span": "a", "kind": "tool", "name": "dump", "contents": [{"role": "output", "body": "x" * size}]}
        for run, size in (("big", 60_000), ("small", 10))
    ]
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, lines)))
    labels = labelled(tmp_path, [{"run": "big", "expect": ["bulky_result"]}, {"run": "small", "expect": []}])
    [score] = cli_json("eval", labels, "-no-content", cwd=tmp_path, env={"PYTHONPATH": os.fspath(tmp_path)})["types"]
    assert (score["hits"], score["f1"]) == (1, 1)


def test_it_leaves_a_pipelines_state_folder_alone(tmp_path):
    default = (ROOT / "configs" / "default.yaml").read_text()
    (config := tmp_path / "pipeline.yaml").write_text(f"{default}  state_dir: {tmp_path / 'state'}\n")
    assert evaluate(labelled(tmp_path), [str(TRACES)], Options(), str(config))
    assert not (tmp_path / "state").exists()
