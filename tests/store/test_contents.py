"""What the store holds, whatever the order and shape of what it is given."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capybara_collector.store.database import StoreError
from capybara_collector.store.reader import RunFilter, read_store
from capybara_collector.store.write.batch import WriteBatch
from tests.support.harness import pass_through
from tests.support.otlp import (
    calls,
    event,
    improvising_run,
    llm,
    logs,
    returns,
    root,
    says,
    span,
    span_id,
    tool,
    traces,
)
from tests.support.process import ROOT
from tests.support.stores import exporter_of, fill, finding, sql, store_in, views_of, write, writing

pytestmark = pytest.mark.usefixtures("database")

VIEWS = ("v_runs", "v_spans", "v_model_calls", "v_tool_calls", "v_findings")
COLUMNS_OF = {
    "sqlite": "SELECT name FROM pragma_table_info('{}')",
    "postgres": "SELECT column_name FROM information_schema.columns WHERE table_name = '{}'",
}


def contents(path):
    with read_store(path) as store:
        runs = store.runs(RunFilter(everything=True))
        loaded = [store.load(run.key) for run in runs]
        texts = [(each.question(), each.answer(), each.run.tree.steps) for each in loaded]
    return texts, [sorted(sql(path, f"SELECT * FROM {view}"), key=repr) for view in VIEWS]


@pytest.mark.slow
def test_order_batching_and_repeats_change_nothing(tmp_path_factory, database, new_store):
    folder = tmp_path_factory.mktemp("order")
    rivals = [llm("answer", [says("user", "Other?")], "Early.", at=3, took=0.1), root(trace="u", error="boom")]
    bare = span("bare", {"gen_ai.operation.name": "chat"}, trace="u")
    said = event("gen_ai.user.message", {"content": "From a log?"}, span="bare", trace="u")
    items = views_of(folder, traces(*improvising_run(), *rivals, bare), logs(said))
    items += [
        finding(),
        finding(revision=1, summary="later"),
        finding("ask"),
        finding("ask", revision=1, withdrawn=True),
    ]

    def stored(batches):
        path = new_store()
        with writing(path) as writer:
            for batch in batches:
                views, found = ([x for x in batch if hasattr(x, "step") == wanted] for wanted in (True, False))
                writer.write([WriteBatch.of("otlp", views, found)])
                writer.refresh(everything=True)
        return contents(path)

    expected = stored([items])
    assert {text[:2] for text in expected[0]} == {
        ("What does ACME trade at?", "ACME trades at $212.65."),
        ("From a log?", None),
    }
    assert [row[4] for row in expected[1][-1]] == ["later"]

    @settings(max_examples=20 if database == "sqlite" else 6)
    @given(st.permutations(range(2 * len(items))), st.integers(1, 8))
    def check(order, size):
        mixed = [items[i // 2] for i in order]
        assert stored(mixed[i : i + size] for i in range(0, len(mixed), size)) == expected

    check()


def test_steps_and_details_come_back_exactly(tmp_path):
    attributes = {"long": "x" * 5000, "list": [1, 2.5, True], "nul": "a\0b"}
    odd = span("odd\0name", attributes | {"nan": float("nan"), "bytes": b"\xff"}, error="why")
    odd.events.add(name="exception", time_unix_nano=2**64 - 1)
    odd.links.add(trace_id=b"t" * 16, span_id=b"s" * 8)
    huge = llm("huge", [says("user", "a\0b")], "ok", tokens=(2**63 - 1, 2**63 - 1))
    views = views_of(tmp_path, traces(odd, huge, *improvising_run()))
    write(store_in(tmp_path), views)
    with read_store(store_in(tmp_path)) as store:
        stored = store.load(store.resolve("latest").key)
        rest = stored.details(odd.span_id.hex())
    assert {step.span: step for step in stored.steps} == {view.step.span: view.step for view in views}
    assert rest.attributes == attributes | {"nan": None, "bytes": "/w=="}
    assert (rest.status_message, rest.resource) == ("why", {"service.name": "shop"})
    assert (rest.events[0].time, rest.links[0].span) == (2**64 - 1, (b"s" * 8).hex())
    assert "\0" not in "".join(text for (text,) in sql(store_in(tmp_path), "SELECT name FROM spans"))


def test_each_text_is_stored_once_across_runs_and_writers(tmp_path):
    for trace in "ab":
        path = fill(tmp_path, traces(*improvising_run(trace), span("s", {"state": "y" * 9000}, trace=trace)))
    assert sql(path, "SELECT COUNT(*) FROM bodies WHERE role = 'user'") == [(1,)]
    assert sql(path, "SELECT COUNT(*), MAX(LENGTH(text)) < 100 FROM bodies WHERE role = 'attribute'") == [(2, 1)]


def test_a_rolled_back_write_leaves_no_wrong_ids_behind(tmp_path):
    first, second = (views_of(tmp_path, traces(*improvising_run(name, f"Answer {name}."))) for name in "ab")
    path = store_in(tmp_path)
    with writing(path) as writer:
        with pytest.raises(StoreError):
            writer.write([WriteBatch.of("otlp", first, [finding(revision=None)])])
        assert sql(path, "SELECT COUNT(*) FROM spans") == [(0,)]
        writer.write([WriteBatch.of("otlp", second)])
        writer.write([WriteBatch.of("otlp", first)])
    assert {text[1] for text in contents(path)[0]} == {"Answer a.", "Answer b."}


def test_readers_are_exact_while_summaries_are_stale(tmp_path):
    spans = improvising_run()
    fill(tmp_path, traces(*spans[:1], *improvising_run("u")))
    path = fill(tmp_path, traces(*spans[1:]), refresh=False)
    assert sql(path, "SELECT spans, stale FROM v_runs ORDER BY spans") == [(1, 1), (4, 0)]
    with read_store(path) as store:
        early = store.runs(RunFilter(status="ok"))
    pass_through(tmp_path, [], exporters=exporter_of(path))
    assert sql(path, "SELECT spans, stale FROM v_runs") == [(4, 0), (4, 0)]
    with read_store(path) as store:
        assert store.runs(RunFilter()) == early


def test_sql_sums_count_a_call_once(tmp_path):
    question, call = says("user", "Price?"), calls("get_price", {})
    spans = [
        llm("outer", [question], call, at=1, took=1),
        llm("inner", [question], call, parent="outer", at=1.1),
        llm("answer", [question, call, returns("3")], "3", at=3, model="no-such-model"),
        tool("log", {}, None, error="down", at=4),
        root(),
    ]
    path = fill(tmp_path, traces(*spans))
    assert sql(path, "SELECT COUNT(*), SUM(tokens_in), COUNT(cost_usd) FROM v_model_calls") == [(2, 200, 1)]
    assert sql(path, "SELECT tokens_in, cost_usd, priced_usd > 0, unpriced_calls FROM v_runs") == [(200, None, 1, 1)]
    tools = sql(path, "SELECT tool, failed, stand_in FROM v_tool_calls ORDER BY position")
    assert tools == [("get_price", 0, 1), ("log", 1, 0)]


def test_the_docs_name_every_column_and_their_queries_run(tmp_path, database):
    path = fill(tmp_path, traces(*improvising_run()), findings=[finding()])
    page = (ROOT / "docs/store.md").read_text()
    for view in VIEWS:
        row = next(line for line in page.splitlines() if line.startswith(f"| `{view}`"))
        columns = {name for (name,) in sql(path, COLUMNS_OF[database].format(view))}
        assert set(re.findall(r"`(\w+)`", row)) == columns | {view}
    other = {"sqlite": "-- PostgreSQL", "postgres": "-- SQLite"}[database]
    queries = [query for query in re.findall(r"```sql\n(.*?)```", page, re.DOTALL) if not query.startswith(other)]
    assert queries
    assert all(sql(path, query) for query in queries)


def test_only_log_events_that_say_something_are_stored(tmp_path):
    records = event("gen_ai.user.message", {"content": "Hi?"}, span="chat"), event("noise", "GET /", span="chat")
    path = store_in(tmp_path)
    pass_through(tmp_path, [logs(*records)], {"normalise": {}}, exporter_of(path))
    assert sql(path, "SELECT span FROM spans") == [(span_id("chat").hex(),)]
    with read_store(path) as store:
        assert (store.count_runs(RunFilter()), store.count_runs(RunFilter(everything=True))) == (0, 1)


SEARCHED = {
    "plain": "The refund was issued on Monday.",
    "reordered": "Monday on issued was refund the",
    "accents": "Ça coûte DÉJÀ très cher — voilà",
    "japanese": "返金は月曜日に行われました",
    "json": json.dumps({"note": "first\nsecond café"}),
    "long": "filler " * 40_000 + "the very end",
}


@pytest.mark.parametrize(
    ("phrase", "found"),
    [
        ("REFUND was issued", ["plain"]),
        ("issued on mon", ["plain"]),
        ("déjà très", ["accents"]),
        ("ca coute deja", ["accents"]),
        ("tre\u0300s cher", ["accents"]),
        ("réfund was", ["plain"]),
        ("月曜日", ["japanese"]),
        ("second café", ["json"]),
        ("very end", ["long"]),
        ('"refund" OR (x*', []),
        ("  ", []),
        ("fund was", []),
        ("issue on", []),
    ],
)
@pytest.mark.parametrize("indexed", [True, False])
def test_search_finds_a_phrase(tmp_path, phrase, found, indexed):
    spans = [llm("a", [says("user", name)], text, trace=name) for name, text in SEARCHED.items()]
    path = fill(tmp_path, traces(*spans), refresh=indexed)
    with read_store(path) as store:
        assert [store.run(hit.run).label for hit in store.search(phrase)] == found
