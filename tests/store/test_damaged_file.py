"""A damaged store file gets a message that names it."""

import random

import pytest

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.reader import RunFilter, read_store
from tests.store.test_replaced_file import runs
from tests.support.process import cli
from tests.support.stores import fill, sql


def read_everything(path):
    with read_store(path) as store:
        for run in store.runs(RunFilter(everything=True)):
            loaded = store.load(run.key)
            for step in loaded.steps:
                loaded.inputs(step.span), loaded.outputs(step.span), loaded.details(step.span)
        list(store.search("answer"))


def test_any_lost_block_is_reported_or_does_no_harm(tmp_path):
    sound, rng, reports = fill(tmp_path, runs(range(30))).read_bytes(), random.Random(1), []
    for start in range(0, len(sound), 4096):
        block = rng.choice([bytes(4096), rng.randbytes(4096)])
        (path := tmp_path / f"{start}.db").write_bytes(sound[:start] + block + sound[start + 4096 :])
        try:
            read_everything(path)
        except CapybaraError as error:
            reports.append((path, str(error)))
    assert len(reports) > 10
    assert [report for path, report in reports if not (str(path) in report and "damaged" in report)] == []


@pytest.mark.parametrize("words", ["runs", "cost", "run -c files", "demo", "backup copy.db"])
def test_commands_refuse_a_store_that_is_cut_short_and_leave_it(tmp_path, words):
    path = fill(tmp_path, runs(range(30)))
    path.write_bytes(half := path.read_bytes()[: path.stat().st_size // 2])
    done = cli(*words.split(), "-db", path, cwd=tmp_path)
    assert (done.returncode, f"{path}: it is damaged" in done.stderr) == (2, True), done.stderr
    assert path.read_bytes() == half


@pytest.mark.parametrize("value", ["x'c1'", "x'28b52ffd00'"])
def test_a_damaged_value_is_reported(tmp_path, value):
    sql(fill(tmp_path, runs([1])), f"UPDATE spans SET outline = {value}")
    done = cli("show", "latest", cwd=tmp_path)
    assert (done.returncode, "capybara.db: it is damaged" in done.stderr) == (2, True), done.stderr
