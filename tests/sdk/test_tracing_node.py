"""The Node SDK, installed from a packed tarball into an empty project."""

import json
import shutil
from itertools import pairwise

import pytest

from tests.sdk.traced import (
    PROGRAMS,
    Mock,
    assert_clean,
    assert_scored,
    built_once,
    dead_end,
    install,
    line_of,
    raises,
    returns,
    run,
)
from tests.support.process import ROOT, Capybara, cli, cli_json

pytestmark = pytest.mark.skipif(not (shutil.which("node") and shutil.which("npm")), reason="needs node and npm")

ONE_CALL = "const { init, trace } = require('capybara-sdk'); init(); console.log(trace(Math.abs)(-1))"


def _build(folder):
    shutil.copytree(ROOT / "sdk/js", folder / "source", ignore=shutil.ignore_patterns("node_modules", "dist"))
    install("npm", "pack", "--pack-destination", "..", cwd=folder / "source")
    shutil.rmtree(folder / "source")
    (folder / "package.json").write_text("{}")
    packages = [*folder.glob("*.tgz"), "zod@4", "otel1@npm:@opentelemetry/sdk-trace-base@1"]
    install("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", *packages, cwd=folder)
    for program in PROGRAMS.glob("*js"):
        shutil.copy(program, folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return built_once(tmp_path_factory, "node-tracing", _build)


@pytest.fixture(scope="module")
def node(project):
    return lambda *args, to, **env: run(["node", *args], project, to, **env)


@pytest.fixture(scope="module")
def seen(node):
    with Mock() as mock:
        done = node("functions.cjs", to=mock.url)
    assert (done.returncode, done.stdout, done.stderr) == (0, "finished\n", ""), done.stderr
    return mock


@pytest.mark.slow
def test_a_run_is_scored_while_it_runs_and_later_by_its_id(node, tmp_path):
    start = "import { init, runId, score, trace } from 'capybara-sdk'; init();"
    during = "console.log(trace(() => (score('grounded', true), runId()), { kind: 'agent' })('Hi?'))"
    later = """const run = process.argv[1];
        score('helpful', 0.25, { run, comment: 'too short', author: 'ann' });
        score('tone', 'rude', { run: run.toUpperCase() });
        score('helpful', NaN, { run }); score('a', 1); score('a', 1, { run: 'x' });"""
    with Capybara(tmp_path) as running:
        assert_clean(first := node("--input-type=module", "-e", start + during, to=running.http_url))
        second = node("--input-type=module", "-e", start + later, first.stdout.strip(), to=running.http_url)
        assert_scored(tmp_path, second, running)


@pytest.mark.slow
def test_a_declared_schemas_first_violation_is_drift(node, tmp_path):
    with Capybara(tmp_path) as running:
        assert_clean(node("shop.mjs", to=running.http_url))
    runs = [(each["service"], each["tool_calls"], set(each["findings"])) for each in cli_json("runs", cwd=tmp_path)]
    assert runs == [("shop", 5, {"drift"}), ("shop", 5, set())]
    assert sorted(each["summary"] for each in cli_json("findings", cwd=tmp_path)) == [
        f"{tool} left out `price`, which its schema requires" for tool in ("mini", "plain", "zod3", "zod4")
    ]


@pytest.mark.slow
def test_a_call_is_recorded_with_its_source_and_origin(seen, project):
    span, program = seen.span("lookup"), str(project / "functions.cjs")
    assert (span.arguments, span.result) == (
        {"sku": "A", "options": {"fast": True}, "arg2": 3},
        '{"sku":"A","shop":"S"}',
    )
    assert span.attributes["code.file.path"] == program
    assert span.attributes["code.line.number"] == line_of("functions.cjs", "function lookup")
    assert json.loads(span.attributes["capybara.entrypoint"])[1:] == [program]
    assert span.attributes["capybara.cwd"] == str(project)


def test_a_lone_object_is_the_arguments(seen):
    assert (seen.span("weather").arguments, seen.span("weather").result) == ({"city": "Bern"}, "Bern")


@pytest.mark.slow
def test_an_agent_records_its_question_and_answer(seen):
    attributes = seen.span("agent").attributes
    assert (attributes["input.value"], attributes["output.value"]) == ("Is it?", "Yes.")


@pytest.mark.slow
def test_a_failure(seen):
    span = seen.span("failing")
    assert (span.error, span.attributes["error.type"], span.result) == ("too far", "RangeError", None)


@pytest.mark.slow
def test_generators_record_their_items_and_keep_their_context(seen):
    assert (seen.span("steps").result, seen.span("stream").result) == ('[1,2,"caught"]', "[1,2]")
    assert seen.span("inner").parent == seen.span("steps").id


@pytest.mark.slow
def test_values_that_will_not_serialise(seen):
    expected = ["<Array Iterator>", ["<circular>"], 10, {"1": [2]}, "<unreadable>", "<3 bytes>"]
    assert json.loads(seen.span("odd").result) == expected


@pytest.mark.slow
def test_a_huge_result_is_cut_and_keeps_its_shape(seen):
    span = seen.span("huge")
    assert len(span.result) < 1.2e6
    assert (json.loads(span.result)["after"], span.attributes["capybara.truncated"]) == (1, True)


@pytest.mark.slow
@pytest.mark.parametrize("package", ["otel1", "@opentelemetry/sdk-trace-base"])
def test_beside_a_provider_to_a_busy_collector(node, package):
    with Mock(busy=1) as mock:
        assert_clean(node("beside.cjs", package, to=mock.url, OTEL_EXPORTER_OTLP_HEADERS="x-key=a%20b"))
    assert (mock.span("tool").parent, mock.headers["x-key"]) == (mock.span("request").id, "a b")
    assert ["capybara.cwd" in span.attributes for span in mock.spans] == [False, True]


@pytest.mark.slow
def test_a_crash_still_sends_its_spans(node):
    with Mock() as mock:
        done = node("-e", f"{ONE_CALL}; throw new Error('crash')", to=mock.url)
    assert (done.returncode, mock.span("abs").result) == (1, "1")


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [False, True])
def test_without_a_collector_it_is_quiet_and_exits(node, hangs):
    with dead_end(hangs=hangs) as url:
        done = node("-e", ONE_CALL, to=url, OTEL_EXPORTER_OTLP_TIMEOUT="600000")
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


@pytest.mark.slow
def test_the_grpc_port_draws_a_warning(node, tmp_path):
    with Capybara(tmp_path) as running:
        done = node("-e", ONE_CALL, to=f"http://{running.grpc_endpoint}")
    assert (done.returncode, done.stdout, done.stderr.count("name its HTTP port")) == (0, "1\n", 1)


@pytest.mark.slow
def test_replay(node):
    answers = {
        "text": returns("42"),
        "parsed": returns({"price": 2}),
        "items": returns([1, 2]),
        "stream": returns(["a"]),
        "builtin": raises("TypeError", "wrong"),
        "other": raises("TimeoutError", "slow"),
        "live": {"action": "run"},
        "unrecorded": {"action": "stop", "message": "not in the recording"},
    }
    with Mock(answers) as mock:
        done = node("replayed.cjs", to=mock.url, CAPYBARA_REPLAY_URL=mock.url)
    assert (done.returncode, done.stderr) == (2, "not in the recording\n")
    printed = ['["42",{"price":2},[1,2,"a"]]', "TypeError: wrong true", "TimeoutError: slow false", "ran live"]
    assert done.stdout.splitlines() == printed
    assert mock.asked[:2] == [("/hello", {}), ("/tool", {"tool": "text", "arguments": {"sku": "A"}})]
    assert (len(mock.spans), mock.span("text").result, mock.span("other").error) == (len(answers), "42", "slow")


PROMISING = """
const { init, trace } = require('capybara-sdk');
init();
const up = trace(function up() { console.log('ran'); return Promise.resolve({ usd: 2 }); });
const down = trace(function down() { return Promise.reject(new RangeError('none')); });
const plain = trace(function plain() { return '3'; });
const both = () => up().then(({ usd }) => down().catch((error) => console.log('got', usd + plain(), error.name)));
trace(both, { kind: 'agent' })();
"""


@pytest.mark.slow
def test_a_function_that_returned_a_promise_or_text_does_so_in_a_replay(project, tmp_path):
    command, env = ("--", "node", "-e", PROMISING), {"NODE_PATH": project / "node_modules"}
    assert "ran\ngot 23 RangeError" in cli("exec", *command, cwd=tmp_path, env=env).stdout
    done = cli("replay", "latest", "--json", *command, cwd=tmp_path, env=env)
    assert (done.returncode, "got 23 RangeError" in done.stderr, "ran\n" in done.stderr) == (0, True, False)
    assert json.loads(done.stdout)["diff"]["identical"]


@pytest.mark.slow
def test_a_replay_that_cannot_be_reached_runs_no_tool(node):
    with dead_end(hangs=False) as url:
        done = node("-e", ONE_CALL, to=url, CAPYBARA_REPLAY_URL=url)
    assert (done.returncode, done.stdout) == (2, "")
    assert "no answer for abs" in done.stderr


QUICK_CALLS = """
const { init, trace } = require('capybara-sdk');
init();
const echo = trace(function echo(n) { return n; });
trace(() => { for (let n = 0; n < 200; n++) echo(n); }, { kind: 'agent', name: 'agent' })();
"""


@pytest.mark.slow
def test_calls_within_one_millisecond_keep_their_order(node):
    with Mock() as mock:
        assert_clean(node("-e", QUICK_CALLS, to=mock.url))
    agent, *calls = sorted(mock.spans, key=lambda span: (span.start, span.end))
    assert (agent.name, [call.arguments["n"] for call in calls]) == (mock.spans[-1].name, list(range(200)))
    assert all(call.start < call.end < later.start for call, later in pairwise(calls))
    assert calls[-1].start < calls[-1].end < agent.end
