"""`explain`, of captured and of traced runs, in each place that shows it."""

import json

import pytest

from capybara_collector.debugger.explain import explain
from capybara_collector.debugger.explain.passages import overlaps, shares_in_prompt, words_of
from capybara_collector.store.reader import read_store
from tests.support.browser import chromium, page  # noqa: F401
from tests.support.captures import captures
from tests.support.otlp import llm, root, says, span, traces
from tests.support.process import cli, cli_json
from tests.support.sdk_capture import EVERY_STAGE, FUSION, LEXICAL, NEIGHBOUR, PROMPT, program, sessions
from tests.support.stores import fill
from tests.support.tui import browsing, in_a_loop

# ruff: noqa: F811

SAID = ["Headroom in the budget 2,086", "margin of 0.05", "#2 c1 duplicates #1 c1", "#3 c2 overlaps #1 c1"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain")
    program(folder, EVERY_STAGE + "capybara.capture('<b>\\x1b[31m', 'r', chunks=['<img src=x>\\x1b[31m'])")
    cli_json("import", sessions(folder) / "s1.jsonl", cwd=folder)
    return folder


def explained(folder, *requests):
    fill(folder, *requests)
    with read_store(folder / "capybara.db") as store:
        return explain(store.load(store.resolve("latest").key))


def test_a_capture_is_explained_in_full(folder):
    found = cli_json("explain", "s1r1", cwd=folder)
    sections = [tuple(each.values()) for each in found["tokens"].pop("sections")]
    assert sections == [("system", 10, 10), ("chunks", 100, 2000), ("history", 3, None), ("other", 47, None)]
    assert found["tokens"] == {"total": 160, "estimated": False, "limit": 4096, "headroom": 2086}
    [retrieval] = found["retrievals"]
    assert retrieval["scores"] == {
        "kind": "rerank",
        "top_chunk": 1,
        "top": 0.95,
        "bottom": 0.4,
        "spread": 0.55,
        "margin": 0.05,
    }
    assert [(each["chunk"], each["of"]) for each in found["duplicates"] + found["overlaps"]] == [(2, 1), (3, 1)]
    assert found["truncated"] == [4]
    assert [(each["retrieval_score"], each["cache_hit"]) for each in retrieval["chunks"][2:]] == [
        (0.99, False),
        (0.75, None),
    ]
    assert [turn["content"] for turn in found["history"].pop("evicted")] == ["hello canary", "Hi there"]
    assert found["history"] == {"kept_turns": 1, "evicted_turns": 2, "evicted_tokens": 5, "reason": "token_budget"}
    assert found["cache"] == {"hits": 1, "misses": 1, "prompt_tokens": 0}
    assert (found["filter"]["excluded"], found["semantic_cache"]["hit"], found["final_prompt"]) == (12, False, PROMPT)


def test_its_figures_survive_dropping_content(folder):
    def figures(value):
        if isinstance(value, dict):
            return {key: figures(each) for key, each in value.items() if key not in ("overlaps", "in_prompt")}
        return [figures(each) for each in value] if isinstance(value, list) else None if type(value) is str else value

    cli_json("import", sessions(folder) / "s1.jsonl", "-no-content", "-db", "bare/bare.db", cwd=folder)
    bare = cli_json("explain", "s1r1", "-db", "bare/bare.db", cwd=folder)
    assert figures(bare) == figures(cli_json("explain", "s1r1", cwd=folder))
    assert bare["history"]["reason"] == "token_budget"
    assert "canary" not in json.dumps(bare)
    assert not [path for path in (folder / "bare").rglob("*") if path.is_file() and b"canary" in path.read_bytes()]


def test_the_terminal_says_what_was_recorded_and_no_more(folder):
    whole, little = (cli("explain", id, cwd=folder).stdout for id in ("s1r1", "s2r1"))
    assert [each for each in [*SAID, "#4 c3: score 0.75", "2 turns evicted", "1 hit in 2"] if each not in whole] == []
    assert [line for line in little.splitlines()[1:] if line[:1].isalpha()] == [
        "Question",
        "Answer",
        "Window",
        "Retrieval",
    ]
    assert "\x1b" not in little


@in_a_loop
async def test_the_tui_shows_it_in_the_context_view(folder):
    async with browsing(folder / "capybara.db") as user:
        await user.press("enter", "c")
        assert "4 chunks · 2 repeated · 1 truncated" in user.selected("context")
        assert [each for each in SAID if each not in " ".join(user.pane("detail").split())] == []


def test_a_traced_run_is_explained_from_its_messages(tmp_path):
    unused = "Dense retrievers embed the query and each passage, and compare the vectors by their inner product."
    texts = [FUSION, FUSION.upper(), NEIGHBOUR, LEXICAL, unused]
    documents = json.dumps([{"id": str(n), "content": text, "score": 0.2 * n + 0.1} for n, text in enumerate(texts)])
    rules, old, recent = says("system", "Be brief."), says("user", "An early question"), says("user", "A later one")
    reply, asked = says("assistant", "An answer that is long enough to be told from any other."), says("user", PROMPT)
    found = explained(
        tmp_path,
        traces(
            llm("first", [rules, old, reply, recent], "Noted.", tokens=(25, 2), at=1),
            span("search", {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}, at=2),
            llm("second", [rules, recent, says("assistant", "Noted."), asked], "It merges rankings.", at=3),
            root(),
        ),
    )
    assert [(each.chunk, each.of) for each in found.duplicates + found.overlaps] == [(2, 1), (3, 1)]
    assert (found.truncated, found.chunks[4].in_prompt) == ([4], 0)
    scores = found.retrievals[0].scores
    assert (scores.kind, scores.top_chunk, scores.margin) == ("distance", 1, 0.2)
    sections = {each.name: each.tokens for each in found.tokens.sections}
    assert sum(sections.values()) == found.tokens.total == 100
    assert sections["chunks"] > sections["history"] > sections["system"] > 0
    assert found.history.evicted[0].content == "An early question"
    assert PROMPT in found.final_prompt


@pytest.mark.parametrize("capture", [each for each in captures() if each.name.endswith("rag_grounded")], ids=repr)
def test_real_instrumentation(tmp_path, capture):
    found = explained(tmp_path, *capture.requests())
    assert [chunk.in_prompt for chunk in found.chunks] == [1, 1, 1]
    assert found.duplicates == found.overlaps == found.truncated == []
    assert {each.name: each.tokens for each in found.tokens.sections}["chunks"] > 0


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [
        (FUSION, "plus its rank", True),
        (f"{LEXICAL} As shown in the table below.", f"{FUSION} As shown in the table below.", False),
        ("检索增强生成先从知识库中找到相关的段落", "从知识库中找到相关的段落，再交给模型回答", True),
    ],
)
def test_overlap(first, second, overlap):
    assert bool(list(overlaps({1: words_of(first), 2: words_of(second)}))) == overlap


def test_a_chunk_that_was_left_out_is_not_taken_for_cut_short_by_its_neighbour():
    assert shares_in_prompt({1: words_of(FUSION), 2: words_of(NEIGHBOUR)}, f"Context: {FUSION}") == {1: 1, 2: 0}


@pytest.mark.slow
def test_the_page_shows_it_in_the_context_view(folder, page):
    assert cli("export", "s1r1", "--html", "-o", "run.html", cwd=folder).returncode == 0
    page.goto((folder / "run.html").as_uri())
    page.get_by_role("link", name="Context").click()
    shown = page.locator(".explanation").inner_text()
    assert [each for each in [*SAID, "Question: What is RRF?"] if each not in shown] == []
