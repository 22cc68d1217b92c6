"""Cases with a user's own expectations, sets of them, and cases that are damaged."""

import json
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer
from xml.etree import ElementTree

import psutil
import pytest

from capybara_collector.debugger.expectations import says
from tests.support import shop
from tests.support.process import ROOT, cli, cli_json

pytestmark = pytest.mark.slow

OFFLINE = shop.NO_MODEL | shop.WITH_SDK | {"CAPYBARA_JUDGE_URL": "", "CAPYBARA_JUDGE_MODEL": ""}
KETTLE, TOASTER = "How much is the kettle?", "-x $(touch pwned) `toaster` | <b>@all</b>\x1b[2J\nand é?"


def agent(*behaviour):
    return ["--", sys.executable, "billing.py", *behaviour]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("billing")
    shop.install(ROOT / "tests/support/agents/billing.py", folder)
    with shop.model() as (env, _):
        for question in (TOASTER, KETTLE):
            assert cli("exec", *agent(), cwd=folder, env=env | shop.WITH_SDK, input=question).returncode == 0
    assert cli("export", "--since", "1d", "--expect", "$12.5", "-o", "cases", cwd=folder).returncode == 0
    return folder


@pytest.fixture
def run(recorded, tmp_path):
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    return lambda *args, env=(): cli(*args, cwd=tmp_path, env=OFFLINE | dict(env))


@contextmanager
def judge():
    """A judge that passes an answer with the right price. Yields its variables, and the requests that it got."""
    asked = []

    class Handler(shop.SCRIPT["Handler"]):
        def reply_to(self, request):
            asked.append(text := json.dumps(request))
            verdict = {"reason": "it is about the price", "verdict": "pass" if "12.50" in text else "fail"}
            return {"choices": [{"message": {"content": json.dumps(verdict)}}]}

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield {"CAPYBARA_JUDGE_URL": f"http://127.0.0.1:{server.server_port}", "CAPYBARA_JUDGE_MODEL": "m"}, asked
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("answer", "text", "found"),
    [
        ("It is $1,250.00.", "$1250", True),
        ("It is **$12.50**", "is $12.5", True),
        ("It is $112.50", "12.50", False),
        ("It is $12.50", "12", False),
        ("It is $12.50", "50", False),
        ("I CAN’T\n refund", "can't refund", True),
        ("a+b", "a.b", False),
    ],
)
def test_text_is_matched_as_a_person_reads_it(answer, text, found):
    assert says(answer, text) == found


@pytest.mark.parametrize(
    ("options", "fix", "told"),
    [
        (["--expect", "$12.50"], "fixed", "expected text"),
        (["--reject", "1,250.25"], "fixed", "rejected text"),
        (["--reject-tool", 'lookup_price={"sku": "KETTLE-2"}'], "asks-first", "forbidden call"),
    ],
)
def test_an_expectation_is_red_until_the_fix(options, fix, told, run):
    _, case = run("export", "latest", *options, *agent()).stdout.split()
    red, green = run("check", case, *agent()), run("check", case, *agent(fix))
    assert (red.returncode, told in red.stdout) == (1, True), red.stderr
    assert green.returncode == 0, green.stdout + green.stderr


def test_an_expected_call_must_be_made(run):
    exported = run("export", "latest", "--expect-tool", "lookup_price", *agent())
    assert "already meets" in exported.stderr
    assert "expected call" in run("check", exported.stdout.split()[1], *agent("asks-first")).stdout


def test_no_test_is_written_that_would_pass_unfixed(run, tmp_path):
    run("score", "latest", "helpful=0")
    for options, told in [
        ([], "--expect"),
        (["--expect", " "], "blank"),
        (["--expect", "kettle"], "pass unfixed"),
        (["--expect", "a b", "--reject", "b"], "both expected and rejected"),
        (["--rubric-from", "helpful"], "no comment"),
    ]:
        done = run("export", "latest", *options, *agent())
        assert (done.returncode, told in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "capybara_tests").exists()


def test_a_bad_scores_comment_becomes_the_rubric(run):
    run("score", "latest", "helpful=0", "--comment", "It read cents as dollars")
    exported = run("export", "--score", "helpful<0.5", "--since", "7d", *agent())
    _, case = exported.stdout.split()
    unjudged = run("check", case, *agent("fixed"))
    assert (unjudged.returncode, "CAPYBARA_JUDGE_URL" in unjudged.stderr) == (2, True)
    with judge() as (env, asked):
        assert [run("check", case, *agent(how), env=env).returncode for how in ("unfixed", "fixed")] == [1, 0]
    assert "cents as dollars" in asked[0] and KETTLE in asked[0]


def test_a_set_is_reported_stored_and_compared(run, tmp_path):
    old = run("check", "cases", "--version", "old", "--junit", "out.xml", "--markdown", "out.md", *agent())
    assert (old.returncode, "0 of 2 cases passed, 2 failed." in old.stdout) == (1, True), old.stderr
    assert "\x1b" not in old.stdout and not (tmp_path / "pwned").exists()
    assert len(ElementTree.parse(tmp_path / "out.xml").findall("testsuite/testcase/failure")) == 2
    rows = [line for line in (tmp_path / "out.md").read_text().splitlines() if line.startswith("|")]
    assert [(row.count("|"), row.count("`") % 2) for row in rows] == [(5, 0)] * 4

    new = run("check", "cases", "--version", "new", "--repeat", "2", "--json", *agent("fixed"))
    assert [each["passes"] for each in json.loads(new.stdout)["cases"]] == [2, 2], new.stdout
    assert new.returncode == 0
    compared = cli_json("compare", "version=old", "version=new", cwd=tmp_path)
    assert (len(compared["mended"]), compared["broken"]) == (2, [])
    assert "B broke 2 cases" in run("compare", "version=new", "version=old").stdout


def test_an_agent_that_hangs_is_ended_with_its_children_and_fails_alone(run, tmp_path):
    done = run("check", "cases", "--timeout", "6s", "--json", *agent("fixed", "hangs"))
    results = {each["question"]: each for each in json.loads(done.stdout)["cases"]}
    assert (done.returncode, results[KETTLE]["status"]) == (1, "passed")
    assert results[TOASTER]["divergences"][0]["kind"] == "timed out"
    assert cli_json("show", results[TOASTER]["run"], cwd=tmp_path)["scores"] == {"passed": 0}
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "helper.pid").read_text())).status() == psutil.STATUS_ZOMBIE


def test_each_damaged_case_names_its_fault_and_costs_no_other(run, tmp_path):
    good = json.loads(next((tmp_path / "cases").glob("case_*.json")).read_text())
    damaged = {
        "is empty": "",
        "not valid JSON": json.dumps(good)[:-9],
        "version 3": json.dumps(good | {"version": 3, "more": 1}),
        "unknown field `expcet`": json.dumps(good | {"expectations": {"expcet": ["x"]}}),
        "could never fail": json.dumps(good | {"expectations": {}}),
        "no detector raises": json.dumps(good | {"fail_on": ["improvized"]}),
        "`recording`": json.dumps({key: good[key] for key in good.keys() - {"recording"}}),
        "no model or tool calls": json.dumps(good | {"recording": {"trace": "", "turns": [], "tools": []}}),
    }
    for number, text in enumerate(damaged.values()):
        (tmp_path / f"cases/case_bad{number}.json").write_text(text)
    (tmp_path / "cases/case_saved.json").write_text(json.dumps(good, indent=1), "utf-8-sig", newline="\r\n")
    done = run("check", "cases", "--json", *agent("fixed"))
    results = {each["case"]: each for each in json.loads(done.stdout)["cases"]}
    assert [told for n, told in enumerate(damaged) if told not in results[f"case_bad{n}"]["error"]] == []
    assert (done.returncode, sum(each["status"] == "passed" for each in results.values())) == (2, 3)


def test_a_case_of_the_first_release_still_works(run, tmp_path):
    case = json.loads(next((tmp_path / "cases").glob("case_*.json")).read_text())
    recording = {key: case["recording"][key] for key in ("trace", "turns", "tools")}
    (tmp_path / "old.json").write_text(
        json.dumps({"fail_on": [], "tolerated": [], "invented": [], "recording": recording})
    )
    assert run("check", "old.json", *agent()).returncode == 0
