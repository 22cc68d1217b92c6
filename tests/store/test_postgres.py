"""The store in PostgreSQL: what it refuses, several writers, and a server that goes away."""

import asyncio
import random
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing import get_context

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.storage.location import Dsn
from capybara_collector.store import opening
from capybara_collector.store.aggregate.costs import DIMENSIONS, Costs
from capybara_collector.store.aggregate.problems import problems
from capybara_collector.store.database import StoreError
from capybara_collector.store.queries.coverage import measure
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.reader import RunFilter, read_store
from capybara_collector.store.retention.pruner import Pruner
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer
from tests.support.harness import engine, pass_through
from tests.support.otlp import EPOCH, improvising_run, llm, root, says, span_id, trace_id, traces
from tests.support.process import PATIENCE, wait_for
from tests.support.stores import exporter_of, finding, sql, store_in, views_of, write, writing

HOUR = 3600


@pytest.fixture
def store(dsn):
    return Dsn(dsn)


def answers(store):
    """Of every kind of query, less the keys, which are each store's own."""
    with read_store(store) as reader:
        everything = RunFilter(everything=True)
        costs = Costs(reader, everything)
        return {
            "runs": [replace(run, key=0) for run in reader.runs(everything)],
            "by model": [[run.id for run in reader.runs(RunFilter(model=m))] for m in ("É", "é", "B_", "%", "b")],
            "findings": [replace(each, run_key=0) for each in reader.findings()],
            "by type": [reader.count_findings(wanted=FindingFilter(type=each)) for each in ("ODD", "É", "é")],
            "problems": [(each.latest.id, each.count, each.runs, each.new) for each in problems(reader)],
            "costs": [
                (each.group[by], each.calls, f"{each.tokens_in:.9g}", round(each.priced_usd, 9))
                for by in DIMENSIONS
                for each in costs.by([by], 50)
            ],
            "coverage": measure(reader, None),
            "ids": [reader.short_id(run.key, run.own_id, run.trace) for run in reader.runs(everything)],
        }


@pytest.mark.parametrize("refresh", [True, False])
def test_awkward_names_and_numbers_give_the_same_answers_as_in_sqlite(tmp_path, store, refresh):
    noise = random.Random(0).randbytes(8000).hex()  # which no index can compress
    names = ["a", "B_", "b", "_", "é", "É", "a\0b", "a b", "it's ?", "\\", "😀", noise, noise[:500]]
    views, findings = [], []
    for name in names:
        calls = [llm(f"{name}{n}", [says("user", name)], name, model=name, trace=name) for n in range(3)]
        for view in views_of(tmp_path, traces(root(trace=name), *calls, service=name)):
            view.own_run_id, view.step.version = name, name
            if view.step.usage and name == "b":
                view.step.usage = replace(view.step.usage, input=2**63 - 1, output=2**63 - 1)
            views.append(view)
        findings += [finding("root", name, each, name, tool=name, revision=2**64) for each in ("odd", name)]
    for each in (store, file := tmp_path / "s.db"):
        write(each, views, findings, "file", refresh)
    expected = answers(file)
    assert (len(expected["runs"]), len(expected["findings"])) == (len(names), 2 * len(names))
    assert answers(store) == expected


def test_search_gives_the_same_hits_as_in_sqlite(tmp_path, store):
    pieces = [
        *[
            "ab",
            "A_",
            "é",
            "É",
            "ß",
            "İ",
            "月",
            "曜",
            "ก",
            "1",
            "٣",
            "²",
            "\x00",
            "\n",
            ".",
            "'",
            "&",
            ":",
            "\\n",
            "\\u00e9",
            "😀",
            "́",
            "\xa0",
            "{",
            "x",
        ],
        " ",
        " ",
        "y" * 2100,
    ]
    chance = random.Random(0)
    texts = ["".join(chance.choices(pieces, k=12)) for _ in range(200)]
    spans = [llm("a", [says("user", str(n))], text, trace=str(n // 2), id=f"{n}") for n, text in enumerate(texts)]
    views = views_of(tmp_path, traces(*spans))
    for each in (store, file := tmp_path / "s.db"):
        write(each, views)
    counts = []
    with read_store(file) as one, read_store(store) as other:

        @settings(max_examples=150)
        @given(st.lists(st.sampled_from(pieces), min_size=1, max_size=3).map("".join))
        def check(phrase):
            hits = list(one.search(phrase))
            counts.append(len(hits))
            assert list(other.search(phrase)) == hits

        check()
    assert sum(map(bool, counts)) > 50


def newer_store(store):
    write(store)
    sql(store, "COMMENT ON TABLE meta IS 'capybara store, schema 999'")


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda store: sql(store, "CREATE SCHEMA capybara; CREATE TABLE meta (key TEXT)"), "another program"),
        (lambda store: sql(store, "CREATE SCHEMA capybara; CREATE TABLE orders (id INT)"), "another program"),
        (newer_store, "newer capybara"),
    ],
)
def test_a_schema_that_is_not_ours_is_refused_untouched(tmp_path, store, make, reason):
    make(store)
    before = sql(store, "SELECT oid, xmin FROM pg_class ORDER BY oid")
    with pytest.raises(CapybaraError, match=f"{reason}.*-db"):
        pass_through(tmp_path, [], exporters=exporter_of(store))
    with pytest.raises(CapybaraError, match=reason), read_store(store):
        pass
    assert sql(store, "SELECT oid, xmin FROM pg_class ORDER BY oid") == before


def test_it_needs_only_a_schema_of_its_own_and_leaves_the_others_alone(tmp_path, store):
    sql(
        store,
        "CREATE TABLE public.runs AS SELECT 1 AS id; CREATE USER modest PASSWORD 'x'; CREATE USER guest PASSWORD 'x'",
    )
    modest, guest = (Dsn(f"{store.secret}?user={user}&password=x") for user in ("modest", "guest"))
    with pytest.raises(CapybaraError, match="permission denied for database"):
        pass_through(tmp_path, [], exporters=exporter_of(modest))
    sql(store, "CREATE SCHEMA capybara AUTHORIZATION modest")
    write(modest, views_of(tmp_path, traces(*improvising_run())), refresh=False)
    assert sql(store, "SELECT * FROM public.runs") == [(1,)]
    with pytest.raises(CapybaraError, match="no USAGE"), read_store(guest):
        pass
    sql(store, "GRANT USAGE ON SCHEMA capybara TO guest; GRANT SELECT ON ALL TABLES IN SCHEMA capybara TO guest")
    assert answers(guest)["runs"][0].spans == 4


def test_a_database_that_is_not_utf8_is_refused(tmp_path, postgres):
    store = Dsn(postgres.create_database("TEMPLATE template0 ENCODING LATIN1"))
    with pytest.raises(CapybaraError, match="LATIN1, and the store needs UTF8"):
        pass_through(tmp_path, [], exporters=exporter_of(store))


def test_a_missing_driver_is_explained(store, monkeypatch):
    monkeypatch.setattr(opening, "find_spec", lambda _: None)
    with pytest.raises(CapybaraError, match=r"install '\.\[postgres\]'"):
        opening.open_database(store, write=True)


def _write_all(store, pieces, seed):
    """Every piece, in an order of its own, and on a connection that is made while the others are."""
    chance = random.Random(seed)
    chance.shuffle(pieces)
    with writing(store) as writer:
        for start in range(0, len(pieces), 40):
            batch = pieces[start : start + 40]
            views, found = ([x for x in batch if hasattr(x, "step") == wanted] for wanted in (True, False))
            writer.write([WriteBatch.of("otlp", views, found)])
            writer.refresh(everything=True)
            if chance.random() < 0.3:
                list(Pruner(writer).prune(EPOCH - HOUR * 10**9, None))


@pytest.mark.slow
def test_processes_may_create_write_summarise_and_prune_it_at_once(tmp_path, store):
    def run(n, at):
        return [root(trace=f"{at}/{n}", at=at), *(asked(n, at, step) for step in range(4))]

    def asked(n, at, step):  # Old runs share bodies with one another, and some with new ones.
        return llm(f"l{step}", [says("user", f"Question {n % 9}")], f"Answer {n + at % 7}", trace=f"{at}/{n}", at=at)

    kept, old = (views_of(tmp_path, traces(*(s for n in range(40) for s in run(n, at)))) for at in (0, -2 * HOUR - 6))
    findings = [finding("l0", f"0/{n}", revision=revision) for n in range(40) for revision in (1, 2)]
    with ProcessPoolExecutor(4, get_context("spawn")) as workers:
        list(workers.map(_write_all, [store] * 4, [[*kept, *old, *findings]] * 4, range(4), timeout=PATIENCE))
    with writing(store) as writer:
        writer.refresh(everything=True)
        list(Pruner(writer).prune(EPOCH - HOUR * 10**9, None))
    write(file := tmp_path / "s.db", kept, findings)
    assert answers(store) == answers(file)
    for query in ("SELECT * FROM v_runs", "SELECT * FROM v_model_calls", "SELECT key, text FROM bodies"):
        assert sorted(sql(store, query)) == sorted(sql(file, query))
    assert sql(store, "SELECT body FROM body_runs EXCEPT SELECT id FROM bodies") == []


def half_way(writer, views, meanwhile):
    """Write the views, and call `meanwhile` when all that is left is to commit."""
    writer._write_findings = lambda _: meanwhile()
    writer.write([WriteBatch.of("otlp", views)])


def test_a_write_under_way_holds_up_no_other_run(tmp_path, store):
    first, second, third = (views_of(tmp_path, traces(*improvising_run(name, f"It is {name}."))) for name in "abc")
    write(store, first)

    def meanwhile():
        write(store, third, [finding(trace="c")])
        assert sql(store, "SELECT stale FROM v_runs") == [(0,), (0,)]

    with writing(store) as writer:
        half_way(writer, second, meanwhile)
    assert sql(store, "SELECT COUNT(*) FROM v_spans") == [(12,)]


@pytest.mark.parametrize("moment", ["between statements", "while it sends rows"])
def test_a_writer_that_has_frozen_loses_its_locks_to_one_that_waits(tmp_path, store, moment):
    views = views_of(tmp_path, traces(*improvising_run()))
    with writing(store) as frozen, closing(opening.open_database(store, write=True, timeout=0.2)) as db:

        def take_over():
            with pytest.raises(StoreError, match="lock timeout"):
                Writer(db).write([WriteBatch.of("otlp", views)])
            Writer(db).write([WriteBatch.of("otlp", views[:3])])

        def rows():
            take_over()
            yield "key", "value"

        copying = partial(frozen.db.load, "meta", ("key", "value"), rows())
        with pytest.raises(StoreError, match=r"terminating|closed"):
            half_way(frozen, views, take_over if moment == "between statements" else copying)
    assert sql(store, "SELECT COUNT(*) FROM v_spans") == [(3,)]


def test_another_program_keeps_its_locks(tmp_path, store):
    views = views_of(tmp_path, traces(*improvising_run()))
    write(store, views)
    with psycopg.connect(store.secret) as other, closing(opening.open_database(store, write=True, timeout=0.1)) as db:
        other.execute("UPDATE capybara.runs SET label = 'mine'")
        for _ in range(2):
            with pytest.raises(StoreError, match="lock timeout"):
                Writer(db).write([WriteBatch.of("otlp", views)])
    assert sql(store, "SELECT label FROM runs") == [("mine",)]


def test_a_body_is_not_pruned_from_under_a_writer_that_uses_it_again(tmp_path, store):
    old, new = (views_of(tmp_path, traces(*improvising_run(name))) for name in ("old", "new"))
    write(store, old)
    with writing(store) as writer, writing(store) as other, ThreadPoolExecutor(1) as thread:
        pruning = []

        def meanwhile():
            pruning.append(thread.submit(list, Pruner(other).prune(time.time_ns(), None)))
            wait_for(lambda: pruning[0].done() or sql(store, "SELECT 1 FROM pg_locks WHERE NOT granted"))

        half_way(writer, new, meanwhile)
        pruning[0].result(PATIENCE)
    with read_store(store) as reader:
        [run] = reader.runs(RunFilter())
        assert (run.trace, reader.load(run.key).answer()) == (trace_id("new").hex(), "ACME trades at $212.65.")


def test_a_summary_has_the_spans_of_every_writer(tmp_path, database):
    views = views_of(tmp_path, traces(*improvising_run()))
    with ExitStack() as stack:
        one, other = (stack.enter_context(writing(store_in(tmp_path))) for _ in range(2))
        for writer, view in zip([one, other, one, one], views, strict=True):
            writer.write([WriteBatch.of("otlp", [view])])
        one.refresh(everything=True)
    assert sql(store_in(tmp_path), "SELECT spans, stale FROM v_runs") == [(4, 0)]


def test_a_store_recalls_what_any_writer_gave_it(tmp_path, database):
    store, traces_asked = store_in(tmp_path), [trace_id(name).hex() for name in ("t", "quiet", "unknown")]
    latest = [finding(revision=2, evidence=(span_id("ask").hex(),), tool="x"), finding("ask", withdrawn=True)]
    write(
        store, views_of(tmp_path, traces(*improvising_run(), root(trace="quiet"))), [finding(), *latest], refresh=False
    )

    async def recall():
        async with engine(tmp_path, exporters=(exporters := exporter_of(store))) as running:
            return await running.exporters[next(iter(exporters))].run_reader.progress(traces_asked)

    held = {trace: (each.spans, set(each.findings)) for trace, each in asyncio.run(recall()).items()}
    assert held == {traces_asked[0]: (4, set(latest)), traces_asked[1]: (1, set())}


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_it_refuses_while_the_server_is_down_and_then_resumes(tmp_path, postgres, store, mode):
    async def main():
        async with engine(tmp_path, {"normalise": {}}, exporter_of(store)) as running:
            send = running.receivers["source"].send
            await send(traces(*improvising_run("before")))
            postgres.stop(mode)
            with pytest.raises(RetryableError, match="cannot write to the store postgresql://"):
                await send(traces(*improvising_run("during")))
            with pytest.raises(RetryableError):
                await running.exporters["postgres"].run_reader.progress(["00"])
            postgres.start()
            await send(traces(*improvising_run("during")))

    asyncio.run(main())
    assert sql(store, "SELECT spans, stale FROM v_runs") == [(4, 0), (4, 0)]


def test_a_write_that_loses_its_connection_leaves_nothing_and_can_be_repeated(tmp_path, store):
    views = views_of(tmp_path, traces(*improvising_run()))
    others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'capybara'"
    with writing(store) as writer:
        with pytest.raises(StoreError):
            half_way(writer, views, lambda: sql(store, f"SELECT pg_terminate_backend(pid, 10000) {others}"))
        assert sql(store, "SELECT COUNT(*) FROM runs") == [(0,)]
        half_way(writer, views, lambda: None)
    assert sql(store, "SELECT COUNT(*) FROM v_spans") == [(4,)]


def test_a_dropped_store_is_made_again(tmp_path, store):
    views = views_of(tmp_path, traces(*improvising_run()))
    with writing(store) as writer:
        writer.write([WriteBatch.of("otlp", views)])
        sql(store, "DROP SCHEMA capybara CASCADE")
        with pytest.raises(StoreError):
            writer.write([WriteBatch.of("otlp", views)])
        writer.write([WriteBatch.of("otlp", views[:2])])
    assert sql(store, "SELECT COUNT(*) FROM v_spans") == [(2,)]
