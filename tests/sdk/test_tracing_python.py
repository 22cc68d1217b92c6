"""The Python SDK's tracing, installed from a wheel into an empty project."""

import json
import shutil
import sys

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
from tests.support.process import ROOT, Capybara, cli_json

pytestmark = pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")

ONE_CALL = "import capybara; capybara.init(); print(capybara.trace(abs)(-1))"


def _build(folder):
    shutil.copytree(ROOT / "sdk/python", folder / "source", ignore=shutil.ignore_patterns("build", ".*", "*.egg-info"))
    install("uv", "build", "--wheel", "--out-dir", ".", "source", cwd=folder)
    [wheel] = folder.glob("*.whl")
    for name, packages in ("venv", [f"{wheel}[otel]", "pydantic", "--compile-bytecode"]), ("base", [wheel]):
        install("uv", "venv", "--python", sys.executable, name, cwd=folder)
        install("uv", "pip", "install", "--python", name, *packages, cwd=folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return built_once(tmp_path_factory, "python-tracing", _build)


@pytest.fixture(scope="module")
def python(project):
    return lambda *args, to, **env: run([project / "venv/bin/python", *args], project, to, **env)


@pytest.fixture(scope="module")
def seen(python):
    with Mock() as mock:
        assert_clean(python(PROGRAMS / "functions.py", to=mock.url))
    return mock


@pytest.mark.slow
def test_a_run_is_scored_while_it_runs_and_later_by_its_id(python, tmp_path):
    during = """import capybara; capybara.init()
@capybara.trace(kind="agent")
def answer(question):
    capybara.score("grounded", True)
    return capybara.run_id()
print(answer("Hi?"))"""
    later = """import capybara, sys; capybara.init()
capybara.score("helpful", 0.25, run=sys.argv[1], comment="too short", author="ann")
capybara.score("tone", "rude", run=sys.argv[1].upper())
capybara.score("helpful", float("nan"), run=sys.argv[1]); capybara.score("a", 1); capybara.score("a", 1, run="x")"""
    with Capybara(tmp_path) as running:
        assert_clean(first := python("-c", during, to=running.http_url))
        assert_scored(tmp_path, python("-c", later, first.stdout.strip(), to=running.http_url), running)


def test_a_declared_schemas_first_violation_is_drift(python, tmp_path):
    with Capybara(tmp_path) as running:
        assert_clean(python(PROGRAMS / "shop.py", to=running.http_url))
    runs = [(each["service"], each["tool_calls"], set(each["findings"])) for each in cli_json("runs", cwd=tmp_path)]
    assert runs == [("shop", 5, {"drift"}), ("shop", 5, set())]
    assert sorted(each["summary"] for each in cli_json("findings", cwd=tmp_path)) == [
        f"{tool} left out `price`, which its schema requires" for tool in ("model", "plain", "record", "typed")
    ]


def test_a_call_is_recorded_with_its_source_and_origin(seen, project):
    span, program = seen.span("lookup"), str(PROGRAMS / "functions.py")
    assert (span.arguments, span.result) == ({"sku": "A", "more": [1], "currency": "USD", "fast": True}, '{"sku":"A"}')
    assert span.attributes["code.file.path"] == program
    assert span.attributes["code.line.number"] == line_of("functions.py", 'tool="lookup"')
    assert span.attributes["capybara.target"] == "__main__:lookup"
    assert json.loads(span.attributes["capybara.entrypoint"]) == [str(project / "venv/bin/python"), program]
    assert span.attributes["capybara.cwd"] == str(project)


@pytest.mark.parametrize("name", ["method", "over_class", "under_class", "static", "Shop"])
def test_methods_are_recorded_without_their_receiver(seen, name):
    assert seen.span(name).arguments == {"n": 1}


def test_an_agent_records_its_question_and_answer(seen):
    attributes = seen.span("agent").attributes
    assert (attributes["input.value"], attributes["output.value"]) == ("Is it?", "Yes.")


def test_a_failure(seen):
    span = seen.span("failing")
    assert (span.error, span.attributes["error.type"], span.result) == ("too slow", "TimeoutError", None)


def test_generators_record_their_items_and_keep_their_context(seen):
    spans = [seen.span(name) for name in ("steps", "stream", "abandoned", "left open")]
    assert [span.result for span in spans] == ['[1,2,"caught"]', '[1,2,"caught"]', "[0]", "[1]"]
    assert [span.error for span in spans] == [None] * 4
    assert (seen.span("under held").parent, seen.span("held").parent) == (seen.span("held").id, spans[0].id)


def test_values_that_will_not_serialise(seen):
    numbers, lazy, *rest = json.loads(seen.span("odd").result)
    assert (numbers, lazy["key"]) == ("<list_iterator>", "SecretStr('**********')")
    assert rest == ["<Hostile>", ["<circular>"], None, "?", {"[1,2]": [1, 2]}, "2026-01-02", "<object object>"]


def test_a_huge_result_is_cut_and_keeps_its_shape(seen):
    span = seen.span("huge")
    assert len(span.result) < 1.2e6
    assert (json.loads(span.result)["after"], span.attributes["capybara.truncated"]) == (1, True)


def test_an_instrumentors_tool_span_gets_the_schema(seen):
    assert seen.span("foreign").attributes["capybara.schema"] == '{"type":"object"}'


def test_beside_a_provider_across_a_fork_to_a_busy_collector(python):
    with Mock(busy=1) as mock:
        assert_clean(python(PROGRAMS / "beside.py", to=mock.url, OTEL_EXPORTER_OTLP_HEADERS="x-key=a%20b"))
    assert (len(mock.spans), mock.headers["x-key"], mock.span("child").result) == (3, "a b", "2")
    assert mock.span("parent").parent == mock.span("request").id


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [False, True])
def test_without_a_collector_it_is_quiet_and_exits(python, hangs):
    with dead_end(hangs=hangs) as url:
        done = python("-c", ONE_CALL, to=url, OTEL_EXPORTER_OTLP_TIMEOUT="600")
    assert (done.returncode, done.stdout, done.stderr) == (0, "1\n", "")


def test_without_the_extra_the_program_runs(project):
    with dead_end(hangs=False) as url:
        done = run([project / "base/bin/python", "-c", ONE_CALL], project, url)
    assert (done.returncode, done.stdout) == (0, "1\n")
    assert "needs the `otel` extra" in done.stderr


def test_the_grpc_port_draws_a_warning(python, tmp_path):
    with Capybara(tmp_path) as running:
        done = python("-c", ONE_CALL, to=f"http://{running.grpc_endpoint}")
    assert (done.returncode, done.stdout, done.stderr.count("name its HTTP port")) == (0, "1\n", 1)


def test_replay(python):
    price = {"amount": 2.5}
    answers = {
        "text": returns("42"),
        "declared": returns(price),
        "as_dict": returns(price),
        "annotated": returns({"prices": [price]}),
        "items": returns([price]),
        "stream": returns(["1", "b"]),
        "builtin": raises("TimeoutError", "slow"),
        "key": raises("KeyError", "'sku'"),
        "unicode": raises("UnicodeDecodeError", "bad byte"),
        "exit": raises("SystemExit", "no"),
        "live": {"action": "run"},
        "unrecorded": {"action": "stop", "message": "not in the recording"},
    }
    with Mock(answers) as mock:
        done = python(PROGRAMS / "replayed.py", to=mock.url, CAPYBARA_REPLAY_URL=mock.url)
    assert (done.returncode, done.stderr) == (2, "not in the recording\n")
    assert done.stdout.splitlines() == [
        "'42' Price(amount=2.5) {'amount': 2.5} Offer(prices=[Price(amount=2.5)]) [Price(amount=2.5)] ['1', 'b']",
        "TimeoutError OSError slow",
        "KeyError LookupError 'sku'",
        "UnicodeDecodeError UnicodeDecodeError bad byte",
        "SystemExit Exception no",
        "ran live",
    ]
    assert mock.asked[:2] == [("/hello", {}), ("/tool", {"tool": "text", "arguments": {"sku": "A"}})]
    assert (len(mock.spans), mock.span("text").result, mock.span("builtin").error) == (len(answers), "42", "slow")


def test_a_replay_that_cannot_be_reached_runs_no_tool(python):
    with dead_end(hangs=False) as url:
        done = python("-c", ONE_CALL, to=url, CAPYBARA_REPLAY_URL=url)
    assert (done.returncode, done.stdout) == (2, "")
    assert "no answer for abs" in done.stderr
