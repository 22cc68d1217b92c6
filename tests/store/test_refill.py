"""A store that was restored or deleted is filled again from the followed files, and no other is."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext

import lmdb
import pytest

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.reader import RunFilter, read_store
from tests.support.postgres import programs
from tests.support.process import ROOT, Capybara, cli, cli_json, wait_for
from tests.support.stores import sql, store_in
from tests.support.transcripts import Log, span, write

PIPELINE = """
receivers: {file: {include: [traces]}, claude: {since: 1h}, capture: }
processors: {normalise: , price: , detect: {settle: 50ms, idle: 200ms}}
exporters: {sqlite: }
service:
  pipelines:
    traces: {receivers: [file, claude, capture], processors: [normalise, price, detect], exporters: [sqlite]}
"""


def pipeline(folder):
    (folder / "pipeline.yaml").write_text(PIPELINE)
    return Capybara(folder, "-c", "pipeline.yaml")


def add_runs(folder, n):
    """One for each receiver. Claude Code's has a finding."""
    write(folder / "traces/a.jsonl", [span(f"r{n}", "root", "agent"), span(f"r{n}", "turn", tokens_out=4)], "a")
    log = Log(f"s{n}").user("Build it")
    for attempt in range(5):
        log.call(f"m{attempt}", f"c{attempt}", command="make").result(f"c{attempt}", "no rule", is_error=True)
    write(folder / f"home/.claude/projects/shop/s{n}.jsonl", log.reply("end", "It fails.").lines)
    capture = f"import capybara; capybara.capture('Question {n}?', 'Answer.', chunks=[{{'content': 'Answer.'}}])"
    assert (
        cli("-c", capture, cwd=folder, env={"PYTHONPATH": ROOT / "sdk/python"}, program=sys.executable).returncode == 0
    )


def has(folder, n):
    """Whether the store has the runs of `n` calls of `add_runs`, with their findings."""
    try:
        with read_store(store_in(folder)) as store:
            runs = store.runs(RunFilter(everything=True))
            flagged = {each.run_key for each in store.findings()} & {run.key for run in runs if run.source == "claude"}
    except CapybaraError:
        return False
    return (len(runs), len(flagged)) == (3 * n, n)


def fill_up(folder, n):
    add_runs(folder, n)
    with pipeline(folder):
        wait_for(lambda: has(folder, n))


def restore(folder):
    if url := os.environ.get("CAPYBARA_DB"):
        options = ["--clean", "--if-exists", "--single-transaction", "--dbname", url]
        wait_for(lambda: not subprocess.run([programs() / "pg_restore", *options, folder / "backup"]).returncode)
    else:
        shutil.copyfile(folder / "backup", folder / "capybara.db")


def delete(folder):
    if os.environ.get("CAPYBARA_DB"):
        sql(store_in(folder), "DROP SCHEMA capybara CASCADE")
    else:
        (folder / "capybara.db").unlink()


def summary(folder):
    problems = sorted((each["trace_id"], each["type"]) for each in cli_json("findings", cwd=folder))
    return cli_json("cost", cwd=folder)["total"], problems


@pytest.mark.slow
@pytest.mark.parametrize(("lose", "running"), [(restore, False), (restore, True), (delete, True)])
def test_runs_and_findings_come_back(tmp_path, database, lose, running):
    fill_up(tmp_path, 1)
    env = {"PATH": f"{programs()}:{os.environ['PATH']}"}
    assert cli("backup", "backup", cwd=tmp_path, env=env).returncode == 0
    fill_up(tmp_path, 2)
    wanted = summary(tmp_path)
    if lose is restore:  # Sessions that were begun come back, however old they are by now.
        for path in tmp_path.glob("home/.claude/projects/*/*"):
            os.utime(path, (0, 0))
    with pipeline(tmp_path) if running else nullcontext():
        lose(tmp_path)
        with nullcontext() if running else pipeline(tmp_path):
            wait_for(lambda: has(tmp_path, 2), "the store to be filled again")
    assert summary(tmp_path) == wanted


@pytest.mark.slow
def test_a_restore_is_noticed_after_another_process_has_written(tmp_path):
    fill_up(tmp_path, 1)
    shutil.copyfile(tmp_path / "capybara.db", tmp_path / "backup")
    fill_up(tmp_path, 2)
    restore(tmp_path)
    write(tmp_path / "more.jsonl", [span("r1", f"more{n}") for n in range(20)])
    cli_json("import", "more.jsonl", cwd=tmp_path)
    with pipeline(tmp_path) as capybara:
        wait_for(lambda: has(tmp_path, 2))
        assert "restored from a backup" in capybara.log


@pytest.mark.slow
def test_a_restart_or_a_kill_reads_nothing_again(tmp_path, database):
    def received():
        return sql(store_in(tmp_path), "SELECT trace, received FROM runs ORDER BY id LIMIT 3")

    fill_up(tmp_path, 1)
    before = received()
    with pipeline(tmp_path) as capybara:
        add_runs(tmp_path, 2)
        wait_for(lambda: has(tmp_path, 2))
        capybara.kill()
    add_runs(tmp_path, 3)
    with pipeline(tmp_path) as capybara:
        wait_for(lambda: has(tmp_path, 3))
    assert (received(), "warning" in capybara.log) == (before, False)


def test_a_damaged_offset_costs_only_reading_its_file_again(tmp_path):
    fill_up(tmp_path, 1)
    with lmdb.open(str(tmp_path / "capybara.db.state/receiver.file"), max_dbs=16, lock=False) as env:
        places = env.open_db(b"places")
        with env.begin(write=True, db=places) as txn:
            [key] = txn.cursor().iternext(values=False)
            txn.put(key, b"\xc1 damaged")
    add_runs(tmp_path, 2)
    with pipeline(tmp_path) as capybara:
        wait_for(lambda: has(tmp_path, 2))
    assert "receiver.file" in capybara.log and "damaged" in capybara.log


def fork_and_original(folder, grown):
    """Once the original has `grown`, a copy of the two makes the fork look the earlier."""
    old, new = Log("old").user("First").reply("m1", "One"), Log("new", 50).user("Second").reply("m2", "Two", out=5)
    write(folder / "new.jsonl", [line | {"sessionId": "new"} for line in old.lines] + new.lines)
    old.second = 100
    write(folder / "old.jsonl", (old.user("Third").reply("m3", "Three", out=1) if grown else old).lines)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("kept", [0, 100, 4096])
def test_damaged_claims_are_set_aside_and_begun_again(tmp_path, kept):
    cli_json("import", fork_and_original(tmp_path / "first", grown=False), cwd=tmp_path)
    claims = tmp_path / "capybara.db.state/claims.sqlite"
    claims.write_bytes(claims.read_bytes()[:kept].ljust(8192, b"\xff"))
    done = cli("import", "first", cwd=tmp_path)
    assert (done.returncode, done.stderr.count("claims.sqlite is damaged")) == (0, 1), done.stderr
    assert len(list(claims.parent.glob("claims.sqlite.damaged-*"))) == 1
    cli_json("import", fork_and_original(tmp_path / "copy", grown=True), cwd=tmp_path)
    assert cli_json("cost", cwd=tmp_path)["total"]["tokens_out"] == 16


@pytest.mark.slow
@pytest.mark.parametrize("original", ["grown", "gone"])
def test_a_fork_is_counted_once_after_the_state_folder_is_lost(tmp_path, database, original):
    cli_json("import", fork_and_original(tmp_path / "first", grown=False), cwd=tmp_path)
    [claims] = tmp_path.rglob("claims.sqlite")
    shutil.rmtree(claims.parent)
    later = fork_and_original(tmp_path / "later", grown=True)
    if original == "gone":
        (later / "old.jsonl").unlink()
    for _ in range(2):
        cli_json("import", later, cwd=tmp_path)
        assert cli_json("cost", cwd=tmp_path)["total"]["tokens_out"] == {"grown": 16, "gone": 15}[original]


@pytest.mark.slow
@pytest.mark.parametrize("lose", [restore, delete])
def test_a_fork_is_counted_once_in_a_store_that_is_filled_again(tmp_path, lose):
    cli_json("import", fork_and_original(tmp_path / "first", grown=False), cwd=tmp_path)
    assert cli("backup", "backup", cwd=tmp_path).returncode == 0
    cli_json("import", later := fork_and_original(tmp_path / "later", grown=True), cwd=tmp_path)
    lose(tmp_path)
    cli_json("import", later, cwd=tmp_path)
    assert cli_json("cost", cwd=tmp_path)["total"]["tokens_out"] == 16
