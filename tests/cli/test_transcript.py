"""`show --transcript` and `show --span`."""

from tests.support.otlp import calls, llm, returns, root, says, span_id, tool, traces
from tests.support.process import cli, cli_json
from tests.support.stores import fill, finding

RULES, RESULT = says("system", "Be brief. " * 2000), "row,\n" * 5000 + "Error: the feed ended early"


def chat():
    yes, call = says("user", "yes"), calls("get_price", {"ticker": "ACME"})
    first = [RULES, says("user", "Hello"), says("assistant", "Shall I look?"), yes]
    second = [*first, call, returns(RESULT)]
    return traces(
        llm("busy", first, "", error="overloaded", at=0.2),
        llm("ask", first, call, finish="tool_calls", at=1),
        tool("get_price", {"ticker": "ACME"}, RESULT, at=2),
        llm("answer", second, "It is $5. Buy?", at=3),
        llm("again", [*second, says("assistant", "It is $5. Buy?"), yes], "Bought.", at=4),
        root(error="crashed at exit"),
    )


def test_a_transcript_gives_each_message_once_and_briefly(tmp_path):
    fill(tmp_path, chat(), findings=[finding()])
    text = cli("show", "latest", "--transcript", cwd=tmp_path).stdout
    assert len(text.encode()) < 2200
    counts = {"system: ": 1, "user: yes": 2, "Buy?": 1, "Bought.": 1, "2 earlier messages": 1, "!improvised": 1}
    assert {part: text.count(part) for part in counts} == counts
    assert all(part in text for part in ("the feed ended early", "overloaded", "crashed at exit", "characters…]"))


def test_a_span_is_shown_whole(tmp_path):
    fill(tmp_path, chat())
    id = span_id("get_price").hex()
    text = cli("show", "latest", "--span", id[:5].upper(), cwd=tmp_path).stdout
    assert text.count("row,\n") == 5000 and "gen_ai.tool.name: get_price" in text
    assert cli_json("show", "latest", "--span", id, cwd=tmp_path)["outputs"][0]["text"] == RESULT
    for wrong, why in (
        (["--span", "zz"], "no span 'zz'"),
        (["--span", ""], "no span"),
        (["--transcript", "--json"], "together"),
    ):
        done = cli("show", "latest", *wrong, cwd=tmp_path)
        assert done.returncode == 2 and why in done.stderr


def test_dropped_content_is_named(tmp_path):
    fill(tmp_path, chat(), processors={"normalise": {}, "redact": {"content": "drop"}})
    text = cli("show", "latest", "--transcript", cwd=tmp_path).stdout
    assert "result: (content not kept)" in text and "ACME" not in text
