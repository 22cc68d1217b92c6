"""What a release wrote opens whole: its stores, its state folder and the files that projects commit."""

import asyncio
import json
import os
import shutil
import subprocess
import sys

import lmdb
import msgspec
import pytest

from capybara_collector.pipeline.storage.location import Dsn
from capybara_collector.receivers.files.offsets import key_of
from capybara_collector.store.opening import opened
from tests.exporters.test_webhook import receiving, send, told
from tests.support import otlp, released, shop, transcripts
from tests.support.process import Capybara, cli, cli_json
from tests.support.stores import finding
from tests.support.upstream import until


@pytest.fixture(params=released.ARCHIVES, ids=lambda archive: archive.name)
def expected(request, tmp_path):
    return released.unpack(request.param, tmp_path)


def assert_holds(actual, wanted, path=""):
    """All that the release gave is still there. Objects may have gained keys."""
    if isinstance(wanted, dict):
        for key, value in wanted.items():
            assert key in actual, f"{path}.{key}"
            assert_holds(actual[key], value, f"{path}.{key}")
    elif wanted == [] and path.endswith(".inputs"):
        assert [each["role"] for each in actual] in ([], ["call"]), path  # a tool's arguments, from the model's call
    elif isinstance(wanted, list):
        assert len(actual) == len(wanted), path
        for position, (ours, theirs) in enumerate(zip(actual, wanted, strict=True)):
            assert_holds(ours, theirs, f"{path}[{position}]")
    elif actual is None and wanted == 0:
        assert ".tokens_" in path, path  # counts that were not recorded, which 0.1.0 gave as 0
    else:
        assert actual == (pytest.approx(wanted, rel=1e-12) if isinstance(wanted, float) else wanted), path


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_store_reads_the_same_before_and_after_it_is_upgraded(kind, expected, tmp_path, request):
    folder, wanted = tmp_path / "server", expected[kind]
    db = store = folder / "capybara.db"
    if kind == "postgres":
        store = Dsn(db := request.getfixturevalue("dsn"))
        released.restore(tmp_path / "postgres.sql", db)
    shows = [command for command in wanted["commands"] if command.startswith("show")]
    listings = [command for command in wanted["commands"] if command not in shows]
    for commands in listings + shows[::12], ["runs --all", "findings", *shows[1::12]]:
        for command in commands:
            given = cli_json(*command.split(), "-db", db, cwd=folder, env={"TZ": "UTC"})
            assert_holds(given, wanted["commands"][command], command)
        assert_holds(released.read_steps(sys.executable, db), wanted["steps"])
        assert released.read_views(store) == wanted["views"]
        with opened(store, write=True):  # which upgrades it
            pass


def test_stored_signals_give_the_same_findings(expected, tmp_path):
    folder = tmp_path / "no-content"
    assert cli_json("analyse", cwd=folder)["left"] == 0
    found = {(each["run"], each["id"]): each for each in cli_json("findings", cwd=folder)}
    improvised = {(each["run"], each["tool"]) for each in expected["no-content"] if each["type"] == "improvised"}
    for wanted in expected["no-content"]:
        # A `tool_error` may now be a note, or be told by `improvised`.
        if wanted["type"] == "tool_error":
            del wanted["severity"]
            if (wanted["run"], wanted["tool"]) in improvised:
                continue
        assert_holds(found[wanted["run"], wanted["id"]], wanted)


def test_a_pipeline_carries_on_from_the_state_folder(expected, tmp_path):
    folder = tmp_path / "server"
    before = {(each["trace_id"], each["type"]) for each in expected["sqlite"]["commands"]["findings"]}
    assert [(each["exporter"], each["items"]) for each in cli_json("resend", cwd=folder)] == [("otlp_http", 1)]

    async def carry_on():
        async with released.destinations() as (env, upstream, sampled, webhook):
            with Capybara(folder, "-c", "pipeline.yaml", env=env) as running:
                for request in (
                    released.quote_run("drifts", {"price": 13}, at=100),
                    otlp.traces(otlp.span("fails", trace="held", parent="queued", error="boom")),
                    otlp.traces(*otlp.improvising_run("alerted again")),
                    otlp.traces(
                        otlp.tool("get_price", {"ticker": "ACME"}, "212.65", trace="alerted", at=2.6, took=0.1, id="2")
                    ),
                ):
                    assert await asyncio.to_thread(running.post, request) == 200
                await until(lambda: {"queued", "set aside", "answer"} <= set(upstream.names))
                await until(lambda: "queued" in sampled.names)
                assert await asyncio.to_thread(running.stop) == 0, running.log
                assert "warning" not in running.log
        return json.dumps(webhook.calls)

    alerts = asyncio.run(carry_on())
    after = {(each["trace_id"], each["type"]) for each in cli_json("findings", cwd=folder)}
    found = {"open": "improvised", "drifts": "drift", "alerted again": "improvised"}
    assert after - before == {(otlp.trace_id(trace).hex(), kind) for trace, kind in found.items()}
    assert before - after == {(otlp.trace_id("alerted").hex(), "improvised")}, "withdrawn by the late retry"
    assert otlp.trace_id("drifts").hex() in alerts
    assert otlp.trace_id("alerted again").hex() in alerts, "the finding that was posted for its problem is withdrawn"
    pages = {page.stem for page in (folder / "reports").glob("*.html")}
    assert pages >= {trace for trace, _ in after}
    assert otlp.trace_id("alerted").hex() not in pages


def test_a_webhook_does_not_repeat_what_its_journal_says_was_posted(expected, tmp_path):
    journal, stored = "exporter.webhook.journal", expected["sqlite"]["commands"]["findings"]
    shutil.copytree(tmp_path / "server/capybara.db.state" / journal, tmp_path / "upgraded/state" / journal)
    again = [finding(**{key: each[key] for key in ("type", "service", "tool", "rule")}) for each in stored]
    posted = {}
    for name in "upgraded", "new":
        with receiving() as hook:
            send(tmp_path / name, hook, *set(again), burst=100)
        posted[name] = set(told(hook, "fingerprint"))
    assert posted["upgraded"] < posted["new"]


def test_a_followed_file_is_read_on_from_its_offset(expected, tmp_path):
    folder = tmp_path / "server"
    followed = folder / "traces/a.jsonl"
    # An offset is tied to a path and an inode, and unpacking gives the file new ones.
    with lmdb.open(str(folder / "capybara.db.state/receiver.file"), max_dbs=4, lock=False) as offsets:
        places = offsets.open_db(b"places")
        with offsets.begin(places, write=True) as txn:
            [(key, value)] = list(txn.cursor())
            _, _, *rest = msgspec.msgpack.decode(value)
            txn.delete(key)
            inode = followed.stat().st_ino
            txn.put(key_of(str(followed), inode), msgspec.msgpack.encode([os.fsencode(followed), inode, *rest]))
    transcripts.write(followed, [transcripts.span("r2", "appended", "agent")], "a")

    async def follow():
        async with released.destinations() as (env, upstream, *_):
            with Capybara(folder, "-c", "pipeline.yaml", env=env) as running:
                await until(lambda: "appended" in upstream.names)
                assert await asyncio.to_thread(running.stop) == 0, running.log
        return upstream.names

    assert "turn" not in asyncio.run(follow())


def test_a_capture_folder_is_read(expected, tmp_path):
    captured = tmp_path / "server/home/.capybara"
    run = cli_json("show", "s1r1", cwd=tmp_path, env={"CAPYBARA_HOME": captured})
    assert run["label"] == "What is RRF?"


@pytest.mark.slow
def test_a_baseline_a_golden_and_a_case_still_gate(expected, tmp_path):
    folder, env = tmp_path / "gate", shop.NO_MODEL | shop.WITH_SDK | {"PATH": os.path.dirname(sys.executable)}  # noqa: PTH120

    def status(*args):
        return cli(*args, cwd=folder, env=env).returncode

    assert status("findings", "--fail-on", "any") == 1
    assert status("findings", "--fail-on", "any", "--baseline", "baseline.json") == 0
    assert status("check", "golden.json") == 0
    assert status("check", "golden.json", "-db", "../server/capybara.db") == 1
    [case] = folder.glob("capybara_tests/case_*.json")
    assert status("check", case, "--", "python", "plain.py", "fixed") == 0
    env = os.environ | {name: str(value) for name, value in env.items()}
    exported = subprocess.run(["pytest", "capybara_tests"], cwd=folder, env=env, capture_output=True, text=True)
    assert "1 failed" in exported.stdout
    assert "improvised" in exported.stdout
