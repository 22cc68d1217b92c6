"""`findings --group`, its filters, `--follow`, and `mute`."""

import json
import shutil
import subprocess
import time

import pytest
from msgspec.structs import replace

from capybara_collector.pipeline.values import to_pairs
from capybara_collector.store import mutes
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.reader import read_store
from tests.support import otlp
from tests.support.process import CAPYBARA, cli, cli_json, wait_for
from tests.support.stores import fill, finding, write

DAY = 86400
START = time.time() - otlp.EPOCH / 1e9 - 10 * DAY
# name: version, day. Version 2 comes on day 8, and version 1 goes on beside it.
RUNS = {"a": ("1", 0), "b": ("1", 1), "c": ("2", 8), "d": ("2", 9), "e": ("1", 9.5)}


def found(run, type, severity="warning", **fields):
    version, day = RUNS[run]
    each = finding(trace=run, type=type, service="shop", version=version, **fields)
    return replace(each, severity=severity, time=otlp.EPOCH + int((START + day * DAY) * 1e9))


LOOP = found("a", "loop").fingerprint


def fill_with_findings(folder):
    requests = []
    for name, (version, day) in RUNS.items():
        call = {"model": "unheard-of" if name == "e" else "gpt-4o", "tokens": (400_000, 0)}  # $1
        when = {"trace": name, "at": START + day * DAY}
        request = otlp.traces(otlp.llm("answer", [], "Yes.", **call, **when), otlp.root(**when))
        request.resource_spans[0].resource.attributes.extend(to_pairs({"service.version": version}))
        requests.append(request)
    findings = [
        *(found(run, "loop") for run in "abd"),
        found("d", "loop", span="root"),
        found("a", "improvised", "error"),
        found("c", "drift"),
        found("b", "drift", withdrawn=True),
        *(found(run, "truncated") for run in "ce"),
        found("d", "tool_error", "note", summary="\x1b[2Jexit 1"),
    ]
    return fill(folder, *requests, findings=findings, refresh=False)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fill_with_findings(tmp_path_factory.mktemp("store"))


@pytest.fixture
def store(database, tmp_path):
    """The same runs and findings, on each database in turn."""
    return fill_with_findings(tmp_path)


@pytest.fixture
def folder(original, tmp_path):
    shutil.copy(original, tmp_path)
    return tmp_path


def test_problems_are_ranked_with_those_of_the_last_deploy_first(folder):
    keys = "type", "new", "first_version", "count", "runs", "cost_usd", "priced_usd"
    assert [[each[key] for key in keys] for each in cli_json("findings", "--group", cwd=folder)] == [
        ["drift", True, "2", 1, 1, 1, 1],
        ["improvised", False, "1", 1, 1, 1, 1],
        ["loop", False, "1", 4, 3, 3, 3],
        ["truncated", False, "2", 2, 2, None, 1],  # the old version has it too
        ["tool_error", True, "2", 1, 1, 1, 1],
    ]
    done = cli("findings", "--group", cwd=folder, env={"COLUMNS": 80})
    assert done.stdout.splitlines()[1].endswith("NEW 2")
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "9 findings, 5 problems, 2 NEW" in done.stderr
    assert "\x1b" not in cli("findings", "--group", cwd=folder).stdout


def test_a_first_version_is_no_deploy(tmp_path):
    write(tmp_path / "capybara.db", findings=[found("c", "drift")])
    assert [each["new"] for each in cli_json("findings", "--group", cwd=tmp_path)] == [False]


def test_since_leaves_first_seen_alone(folder):
    [always], [lately] = (cli_json("findings", "--group", "--type=LOOP", *x, cwd=folder) for x in ([], ["--since=3d"]))
    assert (lately["count"], lately["runs"], lately["cost_usd"], lately["new"]) == (2, 1, 1, False)
    assert lately["first_seen"] == always["first_seen"] < lately["last_seen"]


@pytest.mark.parametrize(
    ("options", "count"),
    [("--severity warning", 8), ("--service other", 0), ("--since 36h", 4), (f"--fingerprint {LOOP[:5].upper()}", 4)],
)
def test_filters(folder, options, count):
    assert len(cli_json("findings", *options.split(), cwd=folder)) == count


def test_a_mute_hides_a_problem_from_lists_and_gates_until_it_is_undone(folder):
    muted = cli_json("mute", LOOP[:6], "--reason", "fixed in 3", "--for", "7d", cwd=folder)
    assert (muted["fingerprint"], muted["type"]) == (LOOP, "loop")
    assert muted["until"] > muted["since"]
    assert "fixed in 3" in cli("mute", cwd=folder).stdout
    for command in ["findings"], ["findings", "--group"], ["runs"], ["runs", "--json"]:
        done = cli(*command, cwd=folder)
        assert "loop" not in done.stdout
        assert "4 muted findings hidden" in done.stderr
        assert "loop" in cli(*command, "--muted", cwd=folder).stdout
    assert "3 runs hidden by mutes" in cli("runs", "--finding", "loop", cwd=folder).stderr
    assert [each["muted"] for each in cli_json("findings", "--fingerprint", LOOP, cwd=folder)] == [True] * 4
    with read_store(folder / "capybara.db") as store:
        assert store.count_findings(wanted=FindingFilter(muted=False, severity="warning")) == 4
    assert cli("mute", LOOP, "--undo", cwd=folder).returncode == 0
    assert (len(cli_json("findings", cwd=folder)), cli_json("mute", cwd=folder)) == (9, [])


@pytest.mark.parametrize(
    ("scope", "left"), [("--type Loop", 5), ("--service shop", 0), ("--type drift --service shop", 8), ("--tool x", 9)]
)
def test_a_type_tool_or_service_can_be_muted(store, tmp_path, scope, left):
    done = cli("mute", *scope.split(), "--reason", "known", cwd=tmp_path)
    assert ("No stored finding matches" in done.stderr) == (left == 9)
    assert len(cli_json("findings", cwd=tmp_path)) == left
    assert sum(run["muted_findings"] for run in cli_json("runs", cwd=tmp_path)) == 9 - left
    hidden = [each for each in cli_json("findings", "--group", "--muted", cwd=tmp_path) if each["mute_reason"]]
    assert sum(each["count"] for each in hidden) == 9 - left
    assert "known" in cli("mute", cwd=tmp_path).stdout
    assert cli("mute", *scope.split(), "--undo", cwd=tmp_path).returncode == 0
    assert len(cli_json("findings", cwd=tmp_path)) == 9


def test_a_muted_tool_covers_later_findings(store, tmp_path):
    cli("mute", "--tool", "search", "--reason", "flaky", cwd=tmp_path)
    write(store, findings=[found("a", "malformed", tool="search")])
    assert len(cli_json("findings", cwd=tmp_path)) == 9


def test_a_problem_shows_what_it_wasted_and_its_share_of_runs(store, tmp_path):
    write(store, findings=[replace(found(run, "cache_miss"), wasted_usd=0.02) for run in "ab"])
    groups = {
        each["type"]: (each["wasted_usd"], each["share"]) for each in cli_json("findings", "--group", cwd=tmp_path)
    }
    assert (groups["cache_miss"], groups["loop"]) == ((0.04, 0.4), (None, 0.6))
    row = cli("findings", "--group", "--type", "cache_miss", cwd=tmp_path, env={"COLUMNS": 140}).stdout
    assert "40%" in row
    assert "$0.04" in row


def test_a_mute_expires(folder):
    mutes.save(folder / "capybara.db", mutes.Mute(LOOP, "for a moment", 1, time.time_ns()))
    assert (len(cli_json("findings", cwd=folder)), cli_json("mute", cwd=folder)) == (9, [])


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (LOOP, "say why"),
        ("--type lopo --reason x", "loop"),
        (f"{LOOP} --tool x --reason x", "not both"),
        ("zz --reason x", "no problem's fingerprint starts with 'zz'"),
        (f"{LOOP} --reason x --until 2001-01-01", "is in the past"),
        (f"{LOOP} --reason x --for 7", "add a unit"),
        (f"{LOOP} --undo", "is not muted"),
        (f"{LOOP} --reason x -db none.db", "there is no store"),
    ],
)
def test_a_bad_mute_is_refused(folder, options, problem):
    done = cli("mute", *options.split(), cwd=folder)
    assert done.returncode == 2
    assert problem in done.stderr


def test_an_ambiguous_prefix_lists_its_problems(tmp_path):
    findings = [found("a", "loop", rule=str(n)) for n in range(100)]
    write(tmp_path / "capybara.db", findings=findings)
    done = cli("mute", "a", "--reason", "x", cwd=tmp_path)
    assert done.returncode == 2
    assert min(each.fingerprint for each in findings if each.fingerprint[0] == "a") in done.stderr


def test_follow_prints_each_new_finding_once_even_of_an_old_run(folder):
    def types():
        return [json.loads(line)["type"] for line in (folder / "out").read_text().split("\n")[:-1]]

    command = [CAPYBARA, "findings", "--follow", "--json", "--limit", "1", "--severity", "warning"]
    with (folder / "out").open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out) as process:
        try:
            wait_for(types)
            write(folder / "capybara.db", findings=[found("a", "late"), found("a", "slight", "note")])
            wait_for(lambda: "late" in types())
            mutes.save(folder / "capybara.db", mutes.Mute(LOOP, "known", 1, None))
            write(folder / "capybara.db", findings=[found("a", "late"), found("e", "loop"), found("e", "last")])
            wait_for(lambda: "last" in types())
        finally:
            process.terminate()
    assert types() == ["truncated", "late", "last"]
