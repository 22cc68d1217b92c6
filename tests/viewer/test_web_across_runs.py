"""The pages across runs, against what the commands say of the same store."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from capybara_collector.store.location import spelled
from tests.support.browser import apart, chromium, page, serving  # noqa: F401
from tests.support.otlp import llm, root, says, tool, traces
from tests.support.process import cli
from tests.support.stores import fill, finding

# ruff: noqa: F811

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)> & 100% a=b,c=d \u202e"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert cli("demo", "-db", "demo.db", cwd=folder).returncode == 0
    return folder / "demo.db"


@pytest.fixture(scope="module")
def server(store):
    with serving(store) as served:
        yield served


@pytest.fixture
def own_store(store, tmp_path):
    """A copy, for a test that writes."""
    with closing(sqlite3.connect(store)) as source, closing(sqlite3.connect(tmp_path / "own.db")) as copy:
        source.backup(copy)
    return tmp_path / "own.db"


def said(store, *command):
    return json.loads(cli(*command, "--json", "-db", store, cwd=store.parent).stdout)


def test_the_overview_has_the_figures_of_stats_and_each_leads_to_its_runs(page, server, store):
    [week] = said(store, "stats", "--since", "7d")
    page.goto(server.url)
    expect(page.locator(".of-runs .number")).to_have_text(str(week["runs"]))
    expect(page.locator(".of-cost .number")).to_have_text(f"${week['cost_usd']:.2f}")
    expect(page.locator(".change-row", has_text="improvised")).to_contain_text("worse")
    page.locator(".of-failed .number").click()
    expect(page.locator(".total")).to_have_text(str(week["failed_runs"]))
    for card, bar in ("runs", 0), ("runs", 7), ("flagged", -2):
        page.go_back()
        expect(page.locator(".of-runs .number")).to_be_visible()
        column = page.locator(f".of-{card} .column:has(i)").all()[bar]
        label = column.get_attribute("aria-label")
        column.click(position={"x": 1, "y": 60})
        expect(page.locator(".total")).to_have_text(
            re.search(r"(\d+) runs?$|, (\d+), ", label).group(1 + (card == "runs"))
        )
    page.go_back()
    page.locator(".of-runs .deploy a", has_text="1.5.0").click()
    expect(page.locator(".conclusion")).to_contain_text("B is worse")
    expect(page.get_by_label("B", exact=True)).to_have_value("version=1.5.0")


def test_compare_agrees_with_the_command(page, server, store):
    found = said(store, "compare", "version=1.4.1", "version=1.5.0")
    page.goto(f"{server.url}#page=compare&a=version%3D1.4.1&b=version%3D1.5.0")
    expect(page.locator(".metrics tr.worse")).to_have_count(len(found["worse"]))
    page.locator(".metrics th a").nth(1).click()
    expect(page.locator(".total")).to_have_text(str(found["b"]["runs"]))
    page.goto(f"{server.url}#page=compare&a=version%3D9&b=version%3D1.5.0")
    expect(page.locator(".failure")).to_contain_text("has no runs")
    page.goto(f"{server.url}#page=compare")
    expect(page.get_by_label("B", exact=True)).to_have_value("version=1.5.1")


def test_cost_and_sessions(page, server, store):
    page.goto(f"{server.url}#page=cost&since=all")
    for key in ("model", "user", "agent", "project"):
        page.get_by_role("link", name=key.title(), exact=True).click()
        expect(page.locator(".costs th").first).to_have_text(key)
        top = server.get(f"/api/cost-table?by={key}")["rows"][0]
        assert top["cost"] in cli("cost", "--by", key, "-db", store, cwd=store.parent).stdout.splitlines()[1]
        expect(page.locator("td.of-total").first).to_have_text(top["cost"])
    page.keyboard.type("gs")
    session = max(server.get("/api/sessions")["sessions"], key=lambda each: each["runs"])
    page.locator("tr", has_text=session["id"]).locator(".label").click()
    runs = said(store, "show", session["id"])["runs"]
    expect(page.locator(".asked")).to_have_text([run["question"] for run in runs])


def test_the_list_sorts_filters_and_finds_an_id(page, server, store):
    page.goto(f"{server.url}#page=runs&where=tag%3Dgenerated&score=accuracy%3C0.5&min_cost=0.01&nonsense=1&since=10d")
    options = "--where", "tag=generated", "--score", "accuracy<0.5", "--min-cost", "0.01", "--since", "10d"
    runs = said(store, "runs", *options, "--limit", "999")
    expect(page.locator(".total")).to_have_text(str(len(runs)))
    expect(page.locator(".filter bdi")).to_have_text(["accuracy<0.5", "tag=generated", "0.01", "10d"])
    page.get_by_title("Sort by cost").click()
    expect(page.locator("td.of-cost").first).to_have_text(f"${max(run['priced_usd'] for run in runs):.4f}")
    assert page.locator(".of-findings .chip.error", has_text="improvised").count()

    page.get_by_label("Status").focus()
    page.get_by_label("Status").select_option("error")
    page.go_back()
    expect(page.get_by_label("Status")).to_have_value("")
    page.locator(".filter", has_text="0.01").press("Enter")
    page.keyboard.press("f")
    page.get_by_label("Filter by").select_option("version")
    page.get_by_label("Value").press_sequentially("7.7")
    page.keyboard.press("Enter")
    expect(page.locator(".empty")).to_contain_text("The values of version are")

    page.goto(f"{server.url}#service=demo-help&since=30d")
    expect(page.locator("td.of-service").first).to_contain_text("demo-help")
    page.goto(f"{server.url}#page=runs&q={runs[-1]['id'][:10].upper()}")
    expect(page.locator(".found")).to_have_text([f"id{runs[-1]['id']}"])


@pytest.mark.parametrize("sort", ["label", "findings", "service", "model", "duration", "tokens", "scores.helpful"])
def test_a_search_sorts_as_the_list_does(server, sort):
    found = [run["id"] for run in server.get(f"/api/runs?q=rucksack&sort={sort}&limit=1000")["runs"]]
    assert found == [run["id"] for run in server.get(f"/api/runs?sort={sort}&limit=1000")["runs"] if run["id"] in found]
    assert len(found) > 5


def test_a_problem_is_explained_and_muted(page, own_store):
    [top, *_] = said(own_store, "findings", "--group", "--since", "7d")
    with serving(own_store) as server:
        page.goto(f"{server.url}#page=problems")
        expect(page.locator("td.of-runs").first).to_have_text(f"{top['runs']} runs")
        expect(page.locator("td.of-share").first).to_have_text(f"{top['share']:.0%}")
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.locator(".card", has_text="What to try")).to_contain_text("Return a clear error")
        expect(page.locator(".share-row .words")).to_have_text(["1.5.0"])
        expect(page.locator(".run-line")).to_have_count(8)
        page.get_by_label("Reason").fill("<b>known</b>")
        page.get_by_label("For how long").select_option("7d")
        page.get_by_role("button", name="Mute").click()
        expect(page.locator(".muting")).to_contain_text("<b>known</b>")
        assert [(each["fingerprint"], bool(each["until"])) for each in said(own_store, "mute")] == [
            (top["fingerprint"], True)
        ]
        page.get_by_role("button", name="Unmute").click()
        expect(page.get_by_label("Reason")).to_be_visible()
        assert said(own_store, "mute") == []


def test_a_filtered_list_is_scored_by_keyboard_though_scoring_empties_it(page, own_store):
    runs = said(own_store, "runs", "--status", "error")[:3]
    for run in runs:
        assert cli("score", run["id"], "quality=5", "-db", own_store, cwd=own_store.parent).returncode == 0
    with serving(own_store) as server:
        page.goto(f"{server.url}#page=runs&score=quality%3D5")
        expect(page.locator(".runs .label")).to_have_count(3)
        page.keyboard.type("j\n")
        for place, run in enumerate(runs):
            expect(page.locator(".run-head code")).to_have_text(run["id"])
            expect(page.locator(".queue")).to_contain_text(f"{place + 1} of 3")
            page.keyboard.type(f"{place}just note {place}\n")
        expect(page.locator(".score-card", has_text="just note 2")).to_be_visible()
        page.keyboard.press("K")
        expect(page.locator(".score-card", has_text="just note 1")).to_be_visible()
        page.keyboard.type("enan\n")
        expect(page.locator(".refusal")).to_be_visible()
    scores = said(own_store, "show", runs[0]["id"])["score_details"]
    assert (0, "just note 0", "human") in [(each["value"], each["comment"], each["source"]) for each in scores]


def test_blame_diff_and_an_unsupported_figure(page, server, store):
    bad = server.get("/api/runs?finding=improvised&service=demo-support")["runs"][0]["id"]
    page.goto(f"{server.url}#run={bad}&view=blame")
    expect(page.locator(".suspects li").first).to_contain_text(said(store, "blame", bad)["suspects"][0]["reason"])
    page.keyboard.press("d")
    page.locator(".run-line").last.click()
    expect(page.locator(".divergence")).to_have_count(1)

    [claim, *_] = said(store, "findings", "--type", "unsupported_claim")
    page.goto(f"{server.url}#run={claim['run']}")
    figures = re.search("gives (.*), found", claim["summary"])[1].split(", ")
    expect(page.locator(".said mark.unsupported")).to_have_text(figures)
    page.keyboard.press("c")
    page.locator(".of-text summary").first.click()
    expect(page.locator(".of-text .folded .text")).to_be_visible()


@pytest.mark.parametrize("name", ["overview", "problems", "runs", "sessions", "cost", "compare"])
def test_every_page_fits_a_phone(page, server, name):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{server.url}#page={name}")
    expect(page.locator(".list, .time-chart").first).to_be_visible()
    expect(page.locator("[aria-busy], .failure")).to_have_count(0)
    assert page.evaluate("main.scrollWidth") <= 375


@pytest.mark.parametrize(
    "query",
    ["min_cost=nan", "status=odd", "score=%3C1", "where=%3D", "where=day%3Dsoon", "side=1.4", "from=x", "sort=odd"],
)
def test_a_bad_filter_is_refused_with_its_reason(server, query):
    status, _, body = server.request(f"/api/runs?{query}")
    assert (status, bool(json.loads(body)["error"])) == (400, True)


def test_odd_names_stay_text_and_lead_to_their_runs_on_both_databases(page, tmp_path, database):
    def run(trace, version, at):
        own = {"session.id": MARKUP, "user.id": MARKUP}
        turn = llm("answer", [says("user", MARKUP)], MARKUP, model=MARKUP, extra=own, trace=trace, at=at)
        spans = turn, tool(MARKUP, {}, "ok", trace=trace, at=at), root(trace=trace, at=at)
        return traces(*spans, service=MARKUP, resource={"service.version": version})

    store = apart(lambda: fill(tmp_path, run("a", "1", 0), run("t", "2 <b>", 5000), findings=[finding(summary=MARKUP)]))
    with serving(spelled(store)) as server:
        for address, link, runs in (
            ("", ".of-flagged .number", "1"),
            ("page=problems", "td.of-runs a", "1"),
            ("page=sessions", "td.of-runs a", "2"),
            ("page=cost", ".label", "2"),
            ("page=cost&by=user", ".label", "2"),
            ("page=compare", ".metrics th a", "1"),
        ):
            page.goto(f"{server.url}#{address}")
            expect(page.locator(link).first).to_be_visible()
            expect(page.locator("[aria-busy], .failure, img")).to_have_count(0)
            assert "\u202e" not in page.inner_text("body")
            assert "$0.00" not in page.inner_text("body")  # the model has no price
            page.locator(link).first.click()
            expect(page.locator(".runs .label")).to_have_count(int(runs))
            expect(page.locator(".total")).to_have_text(runs)
