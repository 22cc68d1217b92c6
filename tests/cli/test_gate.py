"""`findings --fail-on` and baselines."""

import json

import pytest
import yaml
from msgspec.structs import replace

from capybara_collector.analysis.catalogue import DESCRIPTIONS
from capybara_collector.debugger.baseline import Baseline
from capybara_collector.debugger.gate import Gate
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store import mutes
from capybara_collector.store.reader import read_store
from tests.support.otlp import improvising_run, root, span, span_id, trace_id, traces
from tests.support.process import ROOT, Capybara, cli
from tests.support.stores import fill, finding, write


def store(folder, *names):
    """Each run has improvised."""
    folder.mkdir(exist_ok=True)
    spans = [each for name in names for each in improvising_run(name)]
    return fill(folder, traces(*spans), findings=[finding(trace=name, tool="get_price") for name in names])


@pytest.mark.parametrize(
    ("options", "status", "says"),
    [
        (["--fail-on", "Loop, IMPROVISED", "--limit", "0"], 1, "The gate failed: 1 improvised in 1 run."),
        (["--fail-on", "any", "--fail-on", "loop", "--group"], 1, "The gate failed"),
        (["--fail-on", "loop"], 0, "The gate passed on 1 run."),
        (["--fail-on", "improvized"], 2, "did you mean improvised?"),
        (["--fail-on", ""], 2, "needs comma-separated"),
        (["--fail-on", "any", "--service", "shpo"], 2, "no agent runs"),
        (["--fail-on", "any", "--baseline", "missing.json"], 2, "missing.json"),
        (["--fail-on", "any", "--follow"], 2, "cannot be used together"),
    ],
)
def test_only_a_failed_gate_exits_1(tmp_path, options, status, says):
    store(tmp_path, "t")
    done = cli("findings", *options, cwd=tmp_path)
    assert done.returncode == status and says in done.stderr, done.stderr


@pytest.mark.parametrize(("types", "status"), [("any", 0), ("any,needs_input", 1)])
def test_asking_the_user_fails_only_a_gate_that_names_it(tmp_path, types, status):
    note = replace(finding(type="needs_input"), severity="note")
    fill(tmp_path, traces(*improvising_run()), findings=[note])
    assert cli("findings", "--fail-on", types, cwd=tmp_path).returncode == status


@pytest.mark.slow
@pytest.mark.parametrize(("settle", "status"), [("2s", 1), ("60s", 2)])
def test_a_run_that_is_not_evaluated_yet_is_waited_for_and_never_passed(tmp_path, settle, status):
    config = yaml.safe_load((ROOT / "configs/default.yaml").read_text())
    config["processors"]["detect"] = {"settle": settle, "idle": "90s"}
    (tmp_path / "slow.yaml").write_text(yaml.safe_dump(config))
    with Capybara(tmp_path, "-c", "slow.yaml") as running:
        running.post(traces(*improvising_run()))
        done = cli("findings", trace_id("t").hex(), "--fail-on", "any", cwd=tmp_path)
    assert (done.returncode, "not evaluated yet" in done.stderr) == (status, status == 2), done.stderr


def test_traces_that_are_no_agent_runs_are_nothing_to_judge(tmp_path):
    fill(tmp_path, traces(span("root")))
    assert cli("findings", "--fail-on", "any", cwd=tmp_path).returncode == 2


def test_a_muted_problem_passes_even_when_it_is_shown(tmp_path):
    mutes.save(store(tmp_path, "t"), mutes.Mute(finding(tool="get_price").fingerprint, "known", 0, None))
    done = cli("findings", "--fail-on", "any", "--muted", "--json", cwd=tmp_path)
    assert (done.returncode, len(json.loads(done.stdout))) == (0, 1)


def test_a_rule_that_never_fired_is_known_from_its_configuration(tmp_path):
    fill(tmp_path, traces(root()))
    rule = {"name": "no_rm", "when": {"tool": "rm"}}
    config = {
        "receivers": {"otlp": None},
        "processors": {"normalise": None, "detect": {"detectors": {"rules": {"define": [rule]}}}},
        "exporters": {"sqlite": None},
        "service": {
            "pipelines": {
                "traces": {"receivers": ["otlp"], "processors": ["normalise", "detect"], "exporters": ["sqlite"]}
            }
        },
    }
    (tmp_path / "rules.yaml").write_text(json.dumps(config))
    done = cli("findings", "--fail-on", "no_rm", "-c", "rules.yaml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_baseline_is_the_same_for_fresh_runs_and_lets_only_new_problems_through(tmp_path):
    store(tmp_path / "a", "t")
    fresh = store(tmp_path / "b", "u", "v")
    for name in "ab":
        assert cli("findings", "--write-baseline", "known.json", cwd=tmp_path / name).returncode == 0
    assert (tmp_path / "a/known.json").read_bytes() == (tmp_path / "b/known.json").read_bytes()

    write(fresh, findings=[finding("ask", "u", tool="get_news")])
    done = cli("findings", "--baseline", "../a/known.json", "--fail-on", "any", "--json", cwd=tmp_path / "b")
    assert (done.returncode, [each["tool"] for each in json.loads(done.stdout)]) == (1, ["get_news"])


@pytest.mark.parametrize(
    ("entries", "failing", "unplaced"),
    [
        ([{"run": trace_id("t").hex(), "span": span_id("answer").hex(), "type": "improvised"}], 0, 0),
        ([{"run": trace_id("t").hex(), "span": span_id("answer").hex(), "type": "loop"}], 2, 1),
        ([{"run": "elsewhere", "span": span_id("answer").hex(), "type": "improvised"}], 2, 1),
        (None, 2, 0),
    ],
)
def test_a_go_baseline_accepts_the_problems_of_the_findings_that_it_names(tmp_path, entries, failing, unplaced):
    path = tmp_path / "go.json"
    path.write_text(json.dumps({"version": 1, "findings": entries}), encoding="utf-8-sig")
    with read_store(store(tmp_path, "t", "u")) as reader:
        result = Gate(frozenset(["any"]), Baseline.read(path)).apply(reader)
    assert (len(result.failing), result.unplaced) == (failing, unplaced)


@pytest.mark.parametrize("text", ["", "[]", "{", '{"version": 3, "findings": []}', '{"version": 2, "findings": [{}]}'])
def test_what_is_no_baseline_is_refused_by_name(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)
    with pytest.raises(CapybaraError, match=r"odd\.json"):
        Baseline.read(tmp_path / "odd.json")


def test_every_built_in_detector_is_in_the_catalogue():
    ours = {name for name, point in installed("detectors").items() if point.module.startswith("capybara_collector.")}
    assert ours - set(DESCRIPTIONS) == {"rules"}


def test_what_fails_the_gate_is_listed_first(tmp_path):
    assert cli("demo", "-db", "capybara.db", cwd=tmp_path).returncode == 0
    oldest = json.loads(cli("findings", "--json", cwd=tmp_path).stdout)[-1]["type"]
    assert oldest not in cli("findings", "--limit", "1", cwd=tmp_path).stdout
    assert oldest in cli("findings", "--fail-on", oldest, "--limit", "1", cwd=tmp_path).stdout
