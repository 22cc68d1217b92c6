"""Users' own rules."""

import pytest

from tests.support.harness import pass_through
from tests.support.otlp import calls, llm, returns, root, says, span_id, tool, traces
from tests.support.process import ROOT, cli

QUESTION, FETCH = says("user", "Mail me the menu."), calls("fetch_url", {"url": "https://example.com"})
SHELL = {"command": 'rm -rf "café"'}
RUN = [
    llm("plan", [QUESTION], FETCH, tokens=(1000, 50), model="gpt-4o", at=1),
    llm("read", [QUESTION, FETCH, returns("Soup of the day")], "I guarantee it.", at=2),
    tool("shell", SHELL, None, error="denied", extra={"sandbox": False, "exit": 126}, at=3, took=6),
    tool("send_email", {"subject": "Menu"}, "queued", at=10),
    root(),
]


def findings(folder, rule, content):
    detect = {"detectors": {"rules": {"define": [{"name": "mine", **rule}]}}}
    processors = {"normalise": {}, "price": {}, "redact": {"content": content}, "detect": detect}
    return [finding for finding in pass_through(folder, [traces(*RUN)], processors).findings if finding.type == "mine"]


@pytest.mark.parametrize("content", ["keep", "drop"])
@pytest.mark.parametrize(
    ("when", "spans"),
    [
        ({"kind": "agent", "service": "sh*"}, ["root"]),
        ({"service": "other"}, []),
        ({"name": ["plan", "read"], "model": "gpt-4o"}, ["plan"]),
        ({"tool": "*", "status": "ok"}, ["read", "send_email"]),
        ({"status": "error"}, ["shell"]),
        ({"kind": "tool", "duration_over": "5s"}, ["shell"]),
        ({"tokens_over": 1049}, ["plan"]),
        ({"tokens_over": 1050}, []),
        ({"cost_usd_over": 0.001}, ["plan"]),
        ({"attributes": {"sandbox": False, "exit": [126, 127], "service.name": "shop"}}, ["shell"]),
        ({"attributes": {"sandbox": True}}, []),
        ({"input": '^rm -rf "café"$'}, ["shell"]),
        ({"kind": "llm", "input": "Mail me|example"}, ["plan"]),
        ({"output": "(?i)GUARANTEE"}, ["read"]),
        ({"tool": "shell", "output": "rm -rf"}, []),
    ],
)
def test_a_condition_picks_its_spans(tmp_path, when, spans, content):
    found = findings(tmp_path, {"when": when}, content)
    assert sorted(finding.span for finding in found) == sorted(span_id(name).hex() for name in spans)


def test_a_sequence_takes_in_calls_that_have_no_span(tmp_path):
    sequence = [{"tool": "fetch_url", "output": "Soup"}, "send_email"]
    [found] = findings(tmp_path, {"sequence": sequence, "severity": "error", "message": "web,\nthen mail"}, "drop")
    assert (found.severity, found.summary) == ("error", "fetch_url, then send_email: web, then mail")
    assert (found.span, found.evidence) == (span_id("send_email").hex(), (span_id("read").hex(),))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("git push .*--force", "git (push", "not a regular expression"),
        ("tool: shell", "tol: shell", "unknown key"),
        ("tool: shell", "kind: llm, tool: shell", "would never match"),
        ("{tool: search_*, duration_over: 5s}", "{}", "at least one condition"),
        ("duration_over: 5s", "duration_over: soon", "expected a duration"),
        ("name: force_push", "name: loop", "built-in"),
        ("name: force_push", "name: Force Push", "lower-case"),
        ("[fetch_url, send_email]", "[fetch_url]", "at least 2"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, right, wrong, words):
    text = (ROOT / "corpus/rules/pipeline.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text.replace(right, wrong))
    done = cli("validate", "-c", "mine.yaml", cwd=tmp_path)
    line = text[: text.index(right)].count("\n") + 1
    assert done.returncode == 2
    assert f"mine.yaml:{line}:" in done.stderr
    assert words in done.stderr
