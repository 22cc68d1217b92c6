"""A run that `detect` no longer remembers is completed from the store."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.store.queries.stored_views import StoreRunReader
from tests.support.harness import engine
from tests.support.otlp import llm, root, says, tool, traces
from tests.support.upstream import until

FAILED = tool("price", {}, "boom", error="boom", at=1)
RETRIED = tool("price", {}, "42", id="retry", at=2)
REST = [llm("answer", [says("user", "How much?")], "The price is 42 dollars.", at=3), root()]


def pipeline(folder, content="keep"):
    processors = {"normalise": None, "redact": {"content": content}, "detect": {"settle": "10ms"}}
    return engine(folder / "pipeline", processors, {"sqlite": {"path": folder / "runs.db"}})


def send(folder, content, *spans):
    """Returns the types of the findings that then stand in the store."""

    async def main():
        async with pipeline(folder, content) as running:
            await running.receivers["source"].send(traces(*spans))

    asyncio.run(main())
    return standing(folder)


def standing(folder):
    with closing(sqlite3.connect(folder / "runs.db")) as db:
        return sorted(type_ for (type_,) in db.execute("SELECT type FROM findings WHERE NOT withdrawn"))


def forget(folder, what):
    [runs] = [path for path in (folder / "pipeline").rglob("*detect*") if path.is_dir()]
    shutil.rmtree(runs if what == "runs" else folder / "pipeline")


@pytest.mark.parametrize("content", ["keep", "drop"])
@pytest.mark.parametrize("lost", ["runs", "runs and key"])
def test_a_repeated_part_is_not_judged_alone(tmp_path, content, lost):
    whole = send(tmp_path, content, FAILED, RETRIED, *REST)
    forget(tmp_path, lost)
    assert "improvised" not in whole
    assert send(tmp_path, content, FAILED, *REST) == whole


@pytest.mark.parametrize(("content", "lost"), [("keep", "runs"), ("drop", "runs"), ("keep", "runs and key")])
@pytest.mark.parametrize("repeated", [[], [FAILED, *REST]], ids=["alone", "with the rest"])
def test_a_late_span_withdraws_a_forgotten_finding(tmp_path, content, lost, repeated):
    assert "improvised" in send(tmp_path, content, FAILED, *REST)
    forget(tmp_path, lost)
    assert "improvised" not in send(tmp_path, content, RETRIED, *repeated)


def test_a_restored_state_does_not_bring_a_withdrawn_finding_back(tmp_path):
    send(tmp_path, "drop", FAILED, *REST)
    shutil.copytree(tmp_path / "pipeline", tmp_path / "backup")
    whole = send(tmp_path, "drop", RETRIED)
    shutil.rmtree(tmp_path / "pipeline")
    (tmp_path / "backup").rename(tmp_path / "pipeline")
    assert send(tmp_path, "drop", *REST) == whole
    assert "improvised" not in whole


@pytest.mark.parametrize("failing", ["progress", "read"])
def test_nothing_is_found_while_the_store_cannot_be_read(tmp_path, monkeypatch, failing):
    whole, attempts = send(tmp_path, "keep", FAILED, RETRIED, *REST), []
    forget(tmp_path, "runs")

    async def fail(*_):
        attempts.append(1)
        raise RetryableError("the store is down")

    async def main():
        async with pipeline(tmp_path) as running:
            with monkeypatch.context() as patch:
                patch.setattr(StoreRunReader, failing, fail)
                await running.receivers["source"].send(traces(FAILED, *REST))
                await until(lambda: attempts)
                assert running.exporters["sink"].findings == []

    asyncio.run(main())
    assert standing(tmp_path) == whole
