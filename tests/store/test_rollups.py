"""Aggregates are the same from stored rollups as from the tables, whatever has changed since they were built."""

import pytest

from capybara_collector.store.aggregate import columns
from capybara_collector.store.aggregate.costs import Costs
from capybara_collector.store.aggregate.problems import problems
from capybara_collector.store.aggregate.stats import stats
from capybara_collector.store.opening import opened
from capybara_collector.store.reader import RunFilter, read_store
from capybara_collector.store.retention.pruner import Pruner
from capybara_collector.store.schema import rollups
from capybara_collector.store.write import rollups as upkeep
from tests.cli.test_stats import run, score
from tests.store.test_upgrade import expected, older  # noqa: F401
from tests.support.otlp import llm, trace_id, traces
from tests.support.stores import fill, finding, sql, write, writing


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    for module in rollups, upkeep, columns:
        monkeypatch.setattr(module, "BLOCK", 4)


def answers(store):
    with read_store(store) as reader:
        groups = [stats(reader, RunFilter(), keys) for keys in (["session"], ["tool", "model"], ["environment", "day"])]
        return groups, Costs(reader, RunFilter()).by(["model"]), problems(reader)


def test_every_change_shows_at_once(tmp_path, database, monkeypatch):
    store = fill(tmp_path, *(run("1", n) for n in range(14)))

    def erase():
        with writing(store) as writer:
            list(Pruner(writer).erase([trace_id(f"1-{n}").hex() for n in range(4)]))
        assert not [
            data for (data,) in sql(store, "SELECT data FROM rollups") if "chat-1-0" in rollups.unpack(data).labels
        ]

    def add_call():
        fill(tmp_path, traces(llm("late", [], "a", model="gpt-4o", trace="1-5")), refresh=False)

    for change in (
        lambda: write(store, findings=[finding("ask", "1-1")], refresh=False),
        lambda: write(store, scores=[score("1-6", "helpful", 1)], refresh=False),
        add_call,
        erase,
    ):
        assert sql(store, "SELECT COUNT(DISTINCT block) FROM rollups")[0][0] >= 2
        before = answers(store)
        change()
        after = answers(store)
        with monkeypatch.context() as patch:
            patch.setattr(rollups, "up_to_date", lambda *_: set())
            assert before != after == answers(store)
        write(store)
        assert sql(store, "SELECT * FROM changed_blocks") == []
        assert answers(store) == after


def test_a_released_store_has_its_dimensions_before_and_after_its_upgrade(older):  # noqa: F811
    def measured():
        with read_store(older) as reader:
            return stats(reader, RunFilter(), ["service.name", "agent"]).groups

    before = measured()
    assert any(group.keys["service.name"] for group in before)
    write(older)
    with opened(older) as db:
        assert db.value("SELECT COUNT(*) FROM dimensions") == db.value("SELECT COUNT(*) FROM runs")
    assert measured() == before
