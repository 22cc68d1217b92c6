"""Diff, blame, replay, edit and export in the terminal interface."""

import asyncio
import json
import os
import sys

import pytest

from capybara_collector.cli.interface import replayer
from capybara_collector.cli.options import Options
from capybara_collector.report import units
from tests.support import shop
from tests.support.otlp import improvising_run, llm, root, says, span, tool
from tests.support.process import ROOT, cli
from tests.support.tui import SMALL, browsing, fill, in_a_loop

HOSTILE = "[/test] \x1b[2J\u202eevil"


@pytest.fixture(autouse=True)
def _in_a_project(monkeypatch, tmp_path):
    monkeypatch.setattr(units, "local_time", lambda ns: "Jan 01 09:30")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.chdir(tmp_path)
    for name, value in (shop.NO_MODEL | shop.WITH_SDK).items():
        monkeypatch.setenv(name, str(value))


def quote(trace, at, price, chunks):
    documents = json.dumps([{"id": text, "content": text} for text in chunks])
    found = {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
    question, answer = says("user", "How much is the kettle?"), f"The kettle costs {price} today."
    return [
        root(trace=trace, at=at, took=5),
        tool("stock", {"sku": "K2"}, "in stock", trace=trace, at=at + 1),
        tool("price", {"sku": "K2"}, f"It is {price} with tax", trace=trace, at=at + 2),
        span("search", found, trace=trace, at=at + 3),
        llm("answer", [question], answer, tokens=(100 + at, 10), trace=trace, at=at + 4),
    ]


def started_by(command, cwd=""):
    origin = {"capybara.entrypoint": json.dumps(command), "capybara.cwd": cwd}
    return [*improvising_run()[:-1], span("root", {"gen_ai.operation.name": "invoke_agent"} | origin, took=4)]


def replaying(store):
    return browsing(store, SMALL, replayer=replayer(store, Options()))


@in_a_loop
async def test_two_runs_are_compared_from_their_first_divergence(tmp_path):
    spans = [*quote("a", 0, "$34.50", ["tax", "returns", "old"]), *quote("b", 50, "$49.99", ["returns", "tax", "new"])]
    async with browsing(await fill(tmp_path / "s.db", *spans), SMALL) as user:
        await user.press("j", "d")
        assert "◆" in user.selected("runs")
        assert "press d to compare" in user.screen
        await user.press("k", "d")
        user.looks_like("diff-80")
        lines = user.app.screen.query_one("#change").items
        assert [part for line in lines for part in line if part[1] in ("removed", "added")] == [
            ("34.50", "removed"),
            ("49.99", "added"),
        ]
        await user.press("n")
        assert all(each in user.pane("change") for each in ("lost #3: old", "gained #3: new", "moved #2 → #1"))
        await user.press("N", "enter")
        assert "price" in user.selected("tree")
        assert "$49.99" in user.pane("detail")
        await user.press("escape")
        assert "◆" not in user.screen


@in_a_loop
async def test_a_call_that_only_a_hidden_run_made_is_reached(tmp_path):
    spans = [*quote("a", 0, "$1", []), tool("extra", {}, HOSTILE, trace="a", at=0.5), *quote("b", 50, "$7.25", [])]
    async with browsing(await fill(tmp_path / "s.db", *spans)) as user:
        await user.press("j", "d")
        await user.ask("s", "7.25")
        await user.press("d")
        assert r"- [/test] \x1b[2J\u202eevil" in user.pane("change")
        await user.press("tab", "enter")
        assert "extra" in user.selected("tree")
        assert "runs · 2" in user.screen


@in_a_loop
async def test_blame_leads_to_the_failed_tool_and_the_invented_figure(tmp_path):
    async with browsing(await fill(tmp_path / "s.db", *improvising_run()), SMALL) as user:
        await user.press("b")
        user.looks_like("blame-80")
        await user.press("enter")
        assert "get_price" in user.selected("tree")
        await user.press("b", "tab", "enter")
        assert "answer" in user.selected("tree")


@pytest.mark.slow
@in_a_loop
async def test_an_edited_result_is_replayed_and_diffed(tmp_path, monkeypatch):
    with shop.model() as (env, heard):
        agent = shop.install(ROOT / "tests/support/agents/plain.py", tmp_path)
        assert cli("exec", "--", *agent, cwd=tmp_path, env=env | shop.WITH_SDK).returncode == 0
        (tmp_path / "ran").unlink()
        heard.clear()
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        async with replaying(tmp_path / "capybara.db") as user:
            await user.press("b", "enter", "e")
            await user.sees("replay with this result")
            await user.press("f7", *'{"price":34.5}', "ctrl+s")
            await user.sees("Model calls after the edit go live")
            await user.press("escape", "r")
            await user.sees('lookup_price returns {"price":34.5}')
            await user.press("y")
            await user.sees("1 model call from the recording, 1 live")
            assert (len(heard), (tmp_path / "ran").exists()) == (1, False)
            await user.press("G", "enter")
            assert "$34.50" in user.pane("detail")
            await user.press("d")
            assert "first divergence" in user.selected("calls")


@pytest.mark.slow
@in_a_loop
async def test_nothing_runs_until_the_whole_command_is_seen_and_agreed_to(tmp_path):
    script = f"open('ran', 'w'); print({HOSTILE!r}); exit(3)"
    command = [sys.executable, "-c", script, HOSTILE, "word " * 300, "the-end"]
    async with replaying(await fill(tmp_path / "s.db", *started_by(command))) as user:
        for key in ("enter", "n", "escape"):
            await user.press("r")
            await user.sees(r"[/test] \x1b[2J\u202eevil")
            await user.press(key)
            assert "Command" not in user.screen
        await user.press("r")
        await user.sees("Command")
        while "Run it?" not in user.screen:
            await user.press("y")
        assert "WILL RUN FOR REAL" in user.screen
        assert not (tmp_path / "ran").exists()
        await user.press("y")
        await user.sees("exited with status 3")
        assert r"[/test] \x1b[2J\u202eevil" in user.pane("card")
        assert (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("key", ["escape", "q"])
def test_a_replay_ends_when_it_is_cancelled_or_the_interface_does(tmp_path, key):
    script = "import os, time; print('pid', os.getpid(), flush=True); time.sleep(600)"

    async def start_and_leave():
        async with replaying(await fill(tmp_path / "s.db", *started_by([sys.executable, "-c", script]))) as user:
            await user.press("r")
            await user.sees("Run it?")
            await user.press("y")
            await user.sees("The end of its output")
            pid = int(user.pane("card").split()[-1])
            await user.pilot.press(key)
            if key == "escape":
                await user.sees("The replay was cancelled.")
        return pid

    with pytest.raises(ProcessLookupError):
        os.kill(asyncio.run(start_and_leave()), 0)


@in_a_loop
async def test_a_case_is_written_once_its_command_is_agreed_to(tmp_path):
    async with replaying(await fill(tmp_path / "s.db", *started_by(["python", "shop.py"], "/srv/shop"))) as user:
        await user.press("t")
        await user.sees("Write a test")
        user.looks_like("export-80")
        await user.press("enter")
        assert not (tmp_path / "capybara_tests").exists()
        await user.press("t")
        await user.sees("Write a test")
        await user.press("y")
        await user.sees("Wrote")
        [test] = tmp_path.glob("capybara_tests/test_*.py")
        assert "\n    'shop.py',\n" in test.read_text()
        await user.press("t")
        await user.sees("will be replaced")


@pytest.mark.slow
@in_a_loop
async def test_what_cannot_be_replayed_says_why(tmp_path):
    async with replaying(await fill(tmp_path / "a.db", *improvising_run())) as user:
        for key, why in (("e", "Select a tool call"), ("r", "no recorded command"), ("t", "The test fails until")):
            await user.press(key)
            await user.sees(why)
    async with replaying(await fill(tmp_path / "b.db", *started_by(["true"]), no_content=True)) as user:
        for key, why in (("r", "content was dropped"), ("t", "content was dropped"), ("b", "content was not kept")):
            await user.press("escape", key)
            await user.sees(why)
