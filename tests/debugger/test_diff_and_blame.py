import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.debugger.blame import blame_run
from capybara_collector.debugger.diff import diff_runs
from capybara_collector.report.comparison import changed_words
from capybara_collector.store.reader import read_store
from tests.support.harness import pass_through
from tests.support.otlp import calls, improvising_run, llm, returns, root, says, span, span_id, tool, trace_id, traces
from tests.support.process import cli, cli_json
from tests.support.stores import PRICED

A, B = trace_id("a").hex(), trace_id("b").hex()


def store(folder, *spans, **processors):
    path = folder / "capybara.db"
    pass_through(folder, [traces(*spans)], PRICED | processors | {"detect": None}, {"sqlite": {"path": path}})
    return path


def run(trace, steps, answer="Done."):
    """Each step is a tool, its arguments and its result."""
    spans, history = [root(trace=trace)], [says("user", "What do I owe?")]
    for n, (name, arguments, result) in enumerate(steps):
        call = calls(name, arguments, f"{trace}{n}")
        spans.append(llm(f"turn{n}", history, call, trace=trace, at=2 * n))
        spans.append(tool(name, arguments, result, trace=trace, at=2 * n + 1, id=f"tool{n}"))
        history = [call, returns(result, f"{trace}{n}")]
    return [*spans, llm("answer", history, answer, trace=trace, at=2 * len(steps))]


def diffed(folder, a, b, **processors):
    with read_store(store(folder, *a, *b, **processors)) as reader:
        return diff_runs(*(reader.load(reader.resolve(name).key) for name in (A, B)))


READS = [("read", {"page": n}, f"page {n}") for n in range(4)]


@pytest.mark.parametrize("processors", [{}, {"redact": {"content": "drop"}}])
def test_one_inserted_call_does_not_shift_the_rest(tmp_path, processors):
    longer = [*READS[:2], ("read", {"page": 9}, "extra"), *READS[2:]]
    diff = diffed(tmp_path, run("a", READS), run("b", longer), **processors)
    assert [row.status for row in diff.rows] == ["same"] * 4 + ["added"] * 2 + ["same"] * 5
    assert (diff.first_divergence, diff.b.tokens_in - diff.a.tokens_in) == (4, 100)


def test_the_spelling_of_json_and_the_order_of_concurrent_calls_are_no_difference(tmp_path):
    def spans(trace, order, result):
        asks = {"role": "assistant", "parts": [calls(name, {"x": 1, "y": 2}, name)["parts"][0] for name in order]}
        used = [tool(name, {"y": 2, "x": 1}, result, trace=trace, at=1 + n) for n, name in enumerate(order)]
        return [root(trace=trace), llm("turn", [], asks, trace=trace), *used]

    diff = diffed(tmp_path, spans("a", ["one", "two"], '{"a": 1, "b": 2}'), spans("b", ["two", "one"], '{"b":2,"a":1}'))
    assert (diff.first_divergence, len(diff.rows)) == (None, 3)


def test_chunks_gained_lost_and_reordered(tmp_path):
    def found(trace, texts):
        documents = json.dumps([{"id": trace + text, "content": text} for text in texts])
        attributes = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
        return [span("search", attributes, trace=trace)]

    [row] = diffed(tmp_path, found("a", "wxyz"), found("b", "yxnz")).rows
    listed = (row.chunks.gained, row.chunks.lost, row.chunks.reordered)
    assert [[(c.text, c.before, c.after) for c in each] for each in listed] == [
        [("n", None, 3)],
        [("w", 1, None)],
        [("y", 3, 1), ("x", 2, 2)],
    ]


def test_the_command_shows_changed_text_as_text(tmp_path):
    before, after = ([("balance", {}, f"owed: {owed}")] for owed in ("120", "95 \x1b[2J"))
    store(tmp_path, *run("a", before, "You owe 120."), *run("b", after, "You owe 95."))
    printed = cli("diff", A[:8], B[:8], cwd=tmp_path).stdout
    assert printed.index("first divergence") < printed.index("- owed: 120") < printed.index("+ You owe 95.")
    assert "\x1b" not in printed
    document = cli_json("diff", A, B, cwd=tmp_path)
    assert document["rows"][document["first_divergence"]]["a"]["name"] == "balance"


TEXTS = st.text("ab 1.\n", max_size=12)


@given(TEXTS, TEXTS)
def test_changed_words_spell_both_texts(before, after):
    pieces = changed_words(before, after)
    assert "".join(text for text, kind in pieces if kind != "added") == before
    assert "".join(text for text, kind in pieces if kind != "removed") == after


@pytest.mark.parametrize("with_its_span", [True, False])
def test_blame_names_the_tool_that_failed(tmp_path, with_its_span):
    store(tmp_path, *(each for each in improvising_run() if with_its_span or each.name != "get_price"))
    first = cli_json("blame", "latest", cwd=tmp_path)["suspects"][0]
    assert (first["name"], first["span"]) == ("get_price", span_id("get_price" if with_its_span else "answer").hex())
    assert "improvised" in first["reason"]
    assert "212.65: said by gpt-4o-mini" in cli("blame", "latest", cwd=tmp_path).stdout


def test_blame_names_the_turn_that_made_an_id_up_and_says_when_it_has_no_evidence(tmp_path):
    steps = [("get_user", {}, "ok"), ("get_bill", {"bill_id": "B-90817"}, "Error: no such bill")]
    store(tmp_path, *run("a", steps, "That bill was not found."), *run("b", steps[:1], "Nothing."))
    found = cli_json("blame", A, cwd=tmp_path)
    assert found["has_evidence"]
    assert found["suspects"][0]["name"] == "gpt-4o-mini"
    assert found["suspects"][0]["reason"].startswith("invented_argument")
    assert not cli_json("blame", B, cwd=tmp_path)["has_evidence"]
    assert "only a guess" in cli("blame", B, cwd=tmp_path).stdout
    assert "only a guess" not in cli("blame", A, cwd=tmp_path).stdout


def test_with_no_finding_blame_follows_a_figure_to_where_it_first_appeared(tmp_path):
    steps = [
        ("get_user", {}, "ok"),
        ("get_balance", {}, '{"owed": 1250.5, "to": "Halden"}'),
        ("get_fees", {}, "1250.5"),
    ]
    with read_store(store(tmp_path, *run("a", steps, "You owe $1,250.50 to Halden."))) as reader:
        key = reader.resolve(A).key
        assert not reader.findings(key)
        found = blame_run(reader.load(key), [])
    assert {(origin.term, origin.call.name) for origin in found.origins} == {
        ("1,250.50", "get_balance"),
        ("Halden", "get_balance"),
    }
    assert found.suspects[0].call.name == "get_balance"


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("CAPYBARA_FIELD_DIR"), reason="needs CAPYBARA_FIELD_DIR")
def test_blame_on_runs_that_people_labelled(tmp_path):
    folder = Path(os.environ["CAPYBARA_FIELD_DIR"], "attribution")
    assert cli("import", folder / "traces.jsonl", cwd=tmp_path).returncode == 0
    cases = json.loads((folder / "labels.json").read_text())["cases"]
    first = among_three = 0
    with read_store(tmp_path / "capybara.db") as reader:
        for case in cases:
            key = reader.resolve(case["run"]).key
            spans = [each.call.span for each in blame_run(reader.load(key), reader.findings(key)).suspects]
            first += spans[0] == case["blame"]
            among_three += case["blame"] in spans[:3]
    assert first / len(cases) >= 0.30
    assert among_three / len(cases) >= 0.55


def test_a_secret_and_its_mask_are_no_divergence(tmp_path):
    given = ("key AKIA" + "Q3ZT7XK2M9PLW4RB", "key [REDACTED:aws_access_key]")
    a, b = (run(trace, [("read", {}, text)]) for trace, text in zip("ab", given, strict=True))
    assert diffed(tmp_path, a, b, redact=None).first_divergence is None
