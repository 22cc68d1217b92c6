"""The terminal interface's overview, sessions, scoring and filters, on the demo's traffic."""

import asyncio
import inspect
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.cli.options.run_filter import run_filter
from capybara_collector.viewer.tui.query import Query
from tests.support.otlp import improvising_run, root, tool
from tests.support.process import cli, cli_json
from tests.support.tui import SMALL, browsing, fill, in_a_loop


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert cli("demo", "-db", "capybara.db", cwd=folder).returncode == 0
    return folder / "capybara.db"


def runs(store, *options):
    return cli_json("runs", *options, cwd=store.parent)


def listed(user):
    return len(user.app.browser.runs.items)


def test_every_filter_of_runs_can_be_typed():
    values = {"status": "ok", "since": "2026-03-01", "until": "2026-03-01", "min_cost": "1"}
    values |= dict.fromkeys(("muted", "replays", "everything"), "yes")
    for name in inspect.signature(run_filter).parameters:
        option = "all" if name == "everything" else name.replace("_", "-")
        query = Query.parse(f"{option}:{values.get(name, 'x')}")
        assert (query.phrase, query.wanted == Query().wanted) == ("", False), name


@given(st.text(min_size=1) | st.text(' "\\:a', min_size=1))
def test_any_session_id_survives_the_search_line(id):
    query = Query.parse('words where:team="night shift" session:old').narrowed({"session": id})
    assert (query.wanted.session, query.wanted.where, query.phrase) == (id, (("team", "night shift"),), "")


@pytest.mark.slow
@in_a_loop
async def test_filters_list_what_runs_lists(demo):
    options = "--environment production --where plan=member --where generated --score accuracy<0.6 --score helpful"
    async with browsing(demo) as user:
        await user.ask("s", re.sub(r"--(\w+) ", r"\1:", options))
        assert listed(user) == len(runs(demo, *options.split())) > 0
        await user.ask("s", "where:plam=member")
        assert "plan" in user.screen
        await user.ask("s", "score:helpful<low")
        assert "score: expected a number" in user.screen


@pytest.mark.slow
@in_a_loop
async def test_the_overview_shows_the_bad_deploy_and_leads_to_runs(demo):
    async with browsing(demo, SMALL) as user:
        await user.press("o")
        assert re.search(r"worse +findings.improvised +0% → ", user.screen), user.screen
        assert re.search("improvised +track_parcel", user.screen)
        assert "▲1.5.0" in user.screen
        shown = int(re.search(r"runs +(\d+)", user.screen)[1])
        await user.press("enter")
        assert listed(user) == shown == len(runs(demo, "--since", "7d"))

        await user.press("escape", "o", "j", "j", "left", "left", "left")
        day, share = re.search(r"\d{4}-\d\d-\d\d", user.screen)[0], re.search(r"findings +([\d.]+)%", user.screen)[1]
        await user.press("enter")
        [that_day] = [row for row in cli_json("stats", "--by", "day", cwd=demo.parent) if row["day"] == day]
        assert 100 * listed(user) / that_day["runs"] == pytest.approx(float(share), abs=0.51)

        await user.ask("s", "service:demo-help refund")
        await user.press("o", "]", "]", "]", "]")
        assert re.search(rf"runs +{len(runs(demo, '--service', 'demo-help'))} ", user.screen)
        assert "track_parcel" not in user.screen


@pytest.mark.slow
@in_a_loop
async def test_a_session_reads_as_a_conversation(demo):
    session = next(row["session"] for row in cli_json("stats", "--by", "session", cwd=demo.parent) if row["runs"] == 3)
    turns = cli_json("show", session, cwd=demo.parent)["runs"]
    async with browsing(demo) as user:
        await user.ask("s", f"session:{session}")
        await user.press("escape", "S")
        said = [f"User {turn['question']}" for turn in turns]
        assert re.search(".*".join(map(re.escape, said)), " ".join(user.pane("conversation").split()))
        await user.press("tab", "enter")
        assert (listed(user), user.app.browser.inspector.run.row.id) == (3, turns[0]["id"])


@in_a_loop
async def test_a_store_with_old_runs_and_no_sessions(tmp_path):
    async with browsing(await fill(tmp_path / "capybara.db", *improvising_run()), SMALL) as user:
        await user.press("o")
        assert "all time" in user.screen
        await user.press("[", "left", "j", "enter", "y")
        assert "No run matches" in user.screen
        await user.press("o", "S", "enter", "tab", "enter")
        assert "No run has a session id" in user.screen


@in_a_loop
async def test_a_problem_shows_a_long_tool_name_whole(tmp_path):
    name = "mcp__github__create_pull_request"
    spans = tool(name, {}, {"error": "rate limited"}), root(took=4)
    async with browsing(await fill(tmp_path / "capybara.db", *spans, service="checkout-assistant"), SMALL) as user:
        await user.press("p")
        assert name in user.screen.splitlines()[1]


@pytest.mark.slow
def test_a_filtered_list_is_scored_by_keyboard(demo, tmp_path):
    store = shutil.copy(demo, tmp_path / "capybara.db")
    first, second, *_ = runs(store, "--finding", "loop")

    async def review():
        async with browsing(store, search="finding:loop", author="kim") as user:
            await user.ask("v", "just a comment")
            assert "expected NAME=VALUE" in user.screen
            await user.press("escape")
            await user.ask("v", "tone=nan keep my words")
            assert "Not scored" in user.screen
            await user.press("v")
            assert "tone=nan keep my words" in user.screen
            await user.press("escape")
            await user.ask("v", "tone = rude [b]quoted AKIAIOSFODNN7EXAMPL3")
            await user.press("j", "v", "1", "enter", "k", "tab", "g")
            await user.refresh_from_store()
            assert re.search(r"tone=rude +human, kim\n.*\[b\]quoted \[REDACTED", user.pane("detail"))

    asyncio.run(review())
    scored = {run["id"]: run["scores"]["tone"] for run in runs(store, "--score", "tone")}
    assert scored == {first["id"]: "rude", second["id"]: 1}
