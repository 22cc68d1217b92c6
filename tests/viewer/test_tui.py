"""The terminal interface, driven by its keys and the mouse."""

import asyncio
import shutil
import sqlite3
from contextlib import closing

import pytest

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report import units
from capybara_collector.viewer.tui.actions import EVERY_ACTION
from capybara_collector.viewer.tui.query import FILTERS, Query
from capybara_collector.viewer.tui.status import StatusMessage
from capybara_collector.viewer.tui.themes import chosen_theme
from tests.support.otlp import calls, improvising_run, llm, returns, root, says, span, tool
from tests.support.process import ROOT
from tests.support.tui import LARGE, SMALL, browsing, fill, in_a_loop


@pytest.fixture(autouse=True)
def _same_everywhere(monkeypatch):
    monkeypatch.setattr(units, "local_time", lambda ns: "Jan 01 09:30")
    monkeypatch.delenv("NO_COLOR", raising=False)


def long_chat(trace="chat", at=100):
    """It reads a file, and then has its history replaced by a summary."""
    rules, question = says("system", "Be exact. " * 40), says("user", "Why is the build slow?")
    arguments = {"verbose": False, "path": "/home/ana/projects/shop/build/settings.toml"}
    call, result = calls("Read", arguments), {"jobs": 1, "cache": {"on": False}, "log": "compiling\n" * 300}
    summary = [rules, says("user", "So far: one job, no cache. Go on.")]
    turn = {"trace": trace, "model": "gpt-4o"}
    return [
        root(trace=trace, at=at, took=8),
        llm("plan", [rules, question], call, tokens=(110, 20), at=at + 1, **turn),
        tool("Read", arguments, result, trace=trace, at=at + 2, took=2),
        llm("study", [rules, question, call, returns(result)], "Looking.", tokens=(950, 5), at=at + 4, **turn),
        llm("conclude", summary, "It runs a single job without a cache.", tokens=(120, 60), at=at + 6, **turn),
    ]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("tui") / "capybara.db"
    return asyncio.run(fill(path, *improvising_run()[:-1], root(took=4), *long_chat()))


@pytest.fixture
def own_store(store, tmp_path):
    return shutil.copy(store, tmp_path / "capybara.db")


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])
@in_a_loop
async def test_each_view_looks_as_it_did(store, size):
    views = {
        "overview": [],
        "cost": ["w"],
        "context": ["c"],
        "finding": ["escape", "n"],
        "raw": ["a"],
        "problems": ["a", "p"],
        "help": ["escape", "?"],
    }
    async with browsing(store, size) as user:
        for name, keys in views.items():
            await user.press(*keys)
            if size == SMALL or name == "finding":
                user.looks_like(f"{name}-{size[0]}")
            assert name == "help" or user.screen.endswith("q quit\n")


@in_a_loop
async def test_a_finding_shows_the_failed_call_beside_the_invented_answer(store):
    async with browsing(store, SMALL) as user:
        assert "Why is the build" in user.selected("runs")
        assert "It runs a single job" in user.pane("detail")
        await user.press("j")
        detail = user.pane("detail")
        assert "feed timed out" in detail
        assert "$212.65" in detail
        await user.press("shift+tab", "j", "j", "j", "enter")
        assert "x " in user.selected("tree")
        assert "get_price" in user.selected("tree")


@in_a_loop
async def test_findings_are_stepped_through_across_runs(tmp_path):
    spans = [*improvising_run("a"), *long_chat(), *improvising_run("b", "It is $99.10.")]
    async with browsing(await fill(tmp_path / "s.db", *spans)) as user:
        seen = []
        for key in "nnnN":
            await user.press(key)
            seen.append("$99.10" in user.pane("detail"))
            assert "! improvised" in user.pane("detail")
        assert seen[0] == seen[2] != seen[1] == seen[3]


@pytest.mark.slow
@in_a_loop
async def test_the_tree_previews_folds_filters_and_searches(store):
    async with browsing(store) as user:
        assert "Read …/settings.toml" in user.pane("tree")
        await user.press("enter", "j", "enter")
        assert "Read" not in user.pane("tree")
        await user.press("f", "f")
        assert user.pane("tree").split()[1:3] == ["Read", "…/settings.toml"]
        assert "plan" not in user.pane("tree")
        await user.press("escape", "slash", *"ONE job", "enter")
        assert "1 of 5" in user.screen
        assert "conclude" in user.selected("tree")
        await user.press("escape")
        assert "conclude" in user.selected("tree")
        assert "plan" in user.pane("tree")


@in_a_loop
async def test_a_turn_shows_what_is_new_and_any_value_is_copied(store):
    async with browsing(store) as user:
        await user.press("tab", "G", "k")
        detail = user.pane("detail")
        assert detail.index("Looking.") < detail.index("New in this turn") < detail.index("result Read")
        assert "Why is the build" not in detail
        assert "Earlier in the conversation  3 messages" in detail
        await user.press("tab", *"jjjjjj")
        assert "cache" in user.selected("detail")
        await user.press("y")
        assert user.app.clipboard == '{"on":false}'
        await user.press("enter", "j", "y")
        assert "on: false" not in user.pane("detail")
        assert user.app.clipboard == "compiling\n" * 300


@pytest.mark.slow
@in_a_loop
async def test_runs_are_searched_filtered_and_reached_from_a_problem(store):
    async with browsing(store) as user:
        await user.ask("s", "single job")
        assert "runs · 1" in user.screen
        assert "single job" in user.selected("runs")
        await user.ask("s", "finding:improvised service:shop")
        assert "ACME" in user.selected("runs")
        await user.ask("s", "finding:improvised single job")
        assert "No run matches" in user.pane("runs")
        await user.press("w", "c", "f", "n", "a", "a", "escape")
        await user.ask("s", "since:soon")
        assert "since: expected a time ago" in user.screen
        await user.press("escape", "escape", "escape")
        assert "runs · 2" in user.screen
        await user.press("p", "enter")
        assert "runs · 1" in user.screen
        assert "$212.65" in user.pane("detail")


def test_every_filter_can_be_typed():
    values = {"status": "OK", "since": "1d", "until": "2026-03-01", "min-cost": "$0.5", "all": "yes"}
    values |= {"from": "1d", "muted": "yes", "replays": "yes"}
    for name in FILTERS:
        query = Query.parse(f'see http://x {name.upper()}:"{values.get(name, "a b")}" now')
        assert query.phrase == "see http://x now"
        assert query.wanted != Query().wanted


@pytest.mark.slow
@in_a_loop
async def test_the_mouse_zoom_and_palette(store):
    async with browsing(store) as user:
        await user.pilot.click("#runs", offset=(5, 3))
        await user.settle()
        assert "ACME" in user.selected("runs")
        await user.pilot.click("Footer", offset=(3 + user.screen.splitlines()[-1].index("w cost"), 0))
        await user.settle()
        await user.press("z")
        assert "cost ·" in user.screen
        assert "runs ·" not in user.screen
        await user.press("tab")
        assert "Call 1 of 2" in user.screen
        await user.press("escape", "escape", "colon", *"paper")
        while "Theme: paper" not in user.screen or "Theme: bara" in user.screen:
            await user.pilot.pause(0.01)
        await user.press("enter")
        assert user.app.theme == "paper"
        await user.press("colon", *"problems")
        while "Problems:" not in user.screen or "Theme: bara" in user.screen:
            await user.pilot.pause(0.01)
        await user.press("enter")
        assert "problems · 1" in user.screen


@in_a_loop
async def test_what_arrives_does_not_move_the_selection(own_store):
    async with browsing(own_store) as user:
        await user.press("tab", "j", "j", "j", "tab", "enter")
        before = user.pane("detail")
        await fill(own_store, *long_chat("newer", at=900), span("warm up", trace="chat", at=100.1))
        await user.refresh_from_store()
        assert "runs · 3" in user.screen
        assert user.app.browser.runs.cursor == 1
        assert "warm up" in user.pane("tree")
        assert "Read" in user.selected("tree")
        assert user.pane("detail") == before


@in_a_loop
async def test_a_run_that_is_pruned_while_open_gives_way_to_the_next(own_store):
    async with browsing(own_store) as user:
        with closing(sqlite3.connect(own_store)) as db, db:
            key = user.app.browser.runs.selected
            db.execute("DELETE FROM spans WHERE run = ?", [key])
            db.execute("DELETE FROM runs WHERE id = ?", [key])
        await user.press("tab", "j")
        await user.refresh_from_store()
        assert "runs · 1" in user.screen
        assert "$212.65" in user.pane("detail")


@in_a_loop
async def test_the_empty_state_says_how_to_send_until_a_run_comes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = await fill(type(tmp_path)("capybara.db"))
    reports = [
        StatusMessage("lost", "the port is taken", "gRPC"),
        StatusMessage("listening", "127.0.0.1:1", "HTTP"),
        StatusMessage("ready"),
    ]
    async with browsing(store, SMALL, reports=reports) as user:
        while "starting" in user.screen:
            await user.settle()
        await user.press("w", "tab", "n", "escape")  # A report that came before the first listing has a banner too.
        user.looks_like("empty-80")
        await fill(store, span("GET /health", trace="plain", parent=None))
        await user.refresh_from_store()
        assert "1 trace came with no agent" in user.screen
        await fill(store, *improvising_run())
        await user.refresh_from_store()
        assert "$212.65" in user.pane("detail")
        await user.press("m")
        assert "the port is taken" in user.screen


@in_a_loop
async def test_dropped_content_says_so(tmp_path):
    async with browsing(await fill(tmp_path / "s.db", *improvising_run(), no_content=True)) as user:
        assert "assistant  (content not kept)" in user.pane("detail")
        await user.press("c")
        assert "unrecorded" in user.pane("detail")


HOSTILE = "[/test] z [b + \x1b[2J\x1b]0;x\x07\x9b1m \u202eevil </script>"


@in_a_loop
async def test_untrusted_text_stays_text_in_every_view(tmp_path):
    call = calls(HOSTILE, {HOSTILE: HOSTILE})
    spans = [
        root(),
        llm("ask", [says("user", HOSTILE)], call, model=HOSTILE, at=1),
        tool(HOSTILE, {HOSTILE: HOSTILE}, None, error=HOSTILE, at=2, extra={HOSTILE: "[" * 990 + "]" * 990}),
        llm("[/test]", [call, returns(HOSTILE)], f"It is $212.65. {HOSTILE}", model=HOSTILE, at=3),
    ]
    async with browsing(await fill(tmp_path / "[b].db", *spans, service=HOSTILE)) as user:

        def check():
            assert "[/test]" in user.screen
            assert user.screen.replace("\n", "").isprintable()

        assert r"\x1b[2J" in user.screen
        for key in ("tab", "k", "a", "a", "g", "w", "c", "escape", "p", "escape"):
            await user.press(key)
            check()
        for key in ("slash", "s"):
            await user.ask(key, "[/test] z [b +")
            check()


@pytest.mark.slow
@in_a_loop
async def test_a_huge_body_is_shown_to_its_end(tmp_path):
    image = "data:image/png;base64," + "QUJD" * 250_000
    spans = [root(), tool("fetch", {"image": image}, "a line of a log\n" * 650_000 + "the last line", at=1)]
    async with browsing(await fill(tmp_path / "s.db", *spans)) as user:
        await user.press("tab", "G", "tab", "G")
        while "all 10.4M characters" not in user.selected("detail"):
            await user.press("k")
        await user.press("enter", "G")
        assert "the last line" in user.pane("detail")


@in_a_loop
async def test_a_long_deep_run_is_whole(tmp_path):
    chain = [span(f"s{n}", parent=f"s{n - 1}" if n else "root", at=n / 100) for n in range(3000)]
    async with browsing(await fill(tmp_path / "s.db", root(), *chain), SMALL) as user:
        await user.press("tab", "G")
        assert "[3000] s2999" in user.selected("tree")


@pytest.mark.parametrize(
    ("text", "theme"),
    [("", "bara"), ('\ufeffTheme = " Paper"\r\n', "paper"), ('theme = "neon"', None), ('them = "mono"', None)],
)
def test_the_theme_comes_from_the_users_file(tmp_path, monkeypatch, text, theme):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "capybara").mkdir()
    (tmp_path / "capybara/config.toml").write_text(text, encoding="utf-8")
    if theme:
        assert chosen_theme() == theme
    else:
        with pytest.raises(CapybaraError, match=r"config\.toml: .*'(neon|them)'"):
            chosen_theme()


def test_the_manual_names_every_key_and_filter():
    manual = (ROOT / "docs/viewers.md").read_text(encoding="utf-8")
    assert [action.shown for action in EVERY_ACTION if f"`{action.shown.split()[0]}`" not in manual] == []
    assert [name for name in FILTERS if f"`{name}:" not in manual] == []


@in_a_loop
async def test_plumbing_is_folded_until_it_is_asked_for(tmp_path):
    relays = [span(f"relay{n}", parent=f"relay{n - 1}" if n else "root") for n in range(9)]
    turn = llm("turn", [says("user", "When?")], "Now.", parent="relay8")
    async with browsing(await fill(tmp_path / "s.db", root(), *relays, turn)) as user:
        assert "relay" not in user.pane("tree")
        assert "└ turn" in user.pane("tree")
        await user.press("x")
        assert user.pane("tree").count("relay") == 9
