"""What the page shows follows from its address and the store, while a pipeline writes and a reader reads."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import apart, chromium, page, serving  # noqa: F401
from tests.support.otlp import improvising_run, llm, root, says, span_id, trace_id, traces
from tests.support.process import Capybara
from tests.support.stores import fill

# ruff: noqa: F811

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """The page's address, and a function that sends spans to the pipeline behind it."""
    with Capybara(tmp_path_factory.mktemp("live")) as running:

        def send(*spans, service="shop"):
            assert running.post(traces(*spans, service=service)) == 200

        send(root(trace="first"))
        with serving(running.db) as server:
            yield server.url, send


def chat(trace, question, at=0):
    return [llm("turn", [says("user", question)], "Yes.", trace=trace, at=at), root(trace=trace, at=at)]


def turns(trace, numbers):
    return [llm(f"turn{n}", [says("user", f"question {n}")], f"reply {n}\n" * 4, trace=trace, at=n) for n in numbers]


def top_of(locator):
    return round(locator.bounding_box()["y"])


def test_a_pane_that_is_being_read_keeps_up_with_its_run(page, live):
    url, send = live
    spans = improvising_run("live")
    send(*spans[:2])
    page.goto(f"{url}#run={trace_id('live').hex()}")
    expect(page.locator(".pane")).to_contain_text("None so far")
    page.locator(".pane").click()
    send(*spans[2:])
    expect(page.locator(".pane .finding")).to_contain_text("improvised")
    expect(page.locator(".pane")).to_be_focused()
    page.keyboard.press("w")
    send(llm("late", [says("user", "More")], "No.", tokens=(10**6, 1), trace="live", at=4))
    expect(page.locator(".chart h2")).to_have_text("Cost: $0.1500")
    expect(page.locator(".run-head")).to_contain_text("$0.1500")


def test_a_list_holds_still_under_the_reader_and_back_returns_to_the_place(page, live):
    url, send = live
    send(*(each for n in range(60) for each in chat(f"old{n}", f"Old {n}", n)), service="list")
    page.goto(f"{url}#page=runs&service=list")
    expect(page.locator(".label")).to_have_count(60)
    send(*chat("unwatched", "Unwatched", 70), service="list")
    expect(page.locator(".label").first).to_have_text("Unwatched")

    row = page.locator(".label").get_by_text("Old 10", exact=True)
    row.focus()
    place = top_of(row)
    send(*chat("new", "New", 80), service="list")
    expect(page.locator(".arrivals")).to_have_text("↑ 1 new run")
    expect(row).to_be_focused()
    assert top_of(row) == place
    for back in (page.go_back, lambda: page.keyboard.press("u")):
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Old 10")
        back()
        expect(row).to_be_focused()
        assert top_of(row) == place
    page.keyboard.press(".")
    expect(page.locator(".label").first).to_have_text("New")


@pytest.mark.parametrize("width", [1400, 400])
def test_a_conversation_keeps_the_readers_turn(page, live, width):
    (url, send), trace = live, f"talk{width}"
    send(*turns(trace, range(1, 36)))
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(f"{url}#run={trace_id(trace).hex()}&view=conversation")
    page.get_by_text("Show more (15 turns left)").click()
    turn = page.get_by_role("link", name="Turn 28")
    turn.evaluate("element => element.scrollIntoView({block: 'center'})")
    place = top_of(turn)
    send(*turns(trace, range(36, 43)))
    expect(page.locator(".turn")).to_have_count(42)
    assert abs(top_of(turn) - place) <= 1
    turn.click()
    expect(page.locator(".span-head h2")).to_have_text("turn28")
    page.go_back()
    expect(turn).to_be_focused()
    assert abs(top_of(turn) - place) <= 1

    page.goto(f"{url}#run={trace_id(trace).hex()}&view=conversation&span={span_id('turn25').hex()}")
    page.reload()
    expect(page.locator(".turn[aria-current=true] h2 a")).to_have_text("Turn 25")
    expect(page.locator(".turn[aria-current=true]")).to_be_in_viewport()


def test_a_search_takes_in_new_runs_and_opens_at_its_match_without_accents(page, live):
    url, send = live
    page.goto(f"{url}#page=runs&q=creme+brulee")
    expect(page.locator(".empty")).to_contain_text("No run matches")
    instructions = says("system", "filler\n" * 400 + "Recommend the Crème brûlée.")
    send(*turns("menu", range(1, 4)), llm("dessert", [instructions, says("user", "And?")], "Cake.", trace="menu", at=5))
    expect(page.locator(".found mark")).to_have_text("Crème brûlée")
    page.locator(".label").click()
    expect(page.locator(".span-head h2")).to_have_text("dessert")
    expect(page.locator(".pane mark")).to_be_in_viewport()


@pytest.mark.parametrize(
    ("address", "shown"), [("page=runs", ".label"), ("run=latest", ".tree"), ("since=all&page=overview", ".number")]
)
def test_a_load_that_failed_is_tried_again(page, live, address, shown):
    page.route("**/api/**", lambda route: route.fulfill(status=502, body="<h1>Bad gateway</h1>"))
    page.goto(f"{live[0]}#{address}")
    expect(page.locator(".failure")).to_contain_text("502")
    page.unroute("**/api/**")
    expect(page.locator(shown).first).to_be_visible()
    expect(page.locator("#status")).to_have_text("")


def test_copy_link_names_the_run_and_needs_no_clipboard_api(page, tmp_path):
    with serving(apart(fill, tmp_path, traces(*chat("t", "Hello")))) as server:
        page.add_init_script("delete Navigator.prototype.clipboard")  # as over plain http
        page.goto(f"{server.url}#run=latest")
        page.get_by_text("Copy link").click()
        expect(page.get_by_text("Copied")).to_be_visible()
        page.get_by_label("Comment").press("Control+v")
        expect(page.get_by_label("Comment")).to_have_value(f"{server.url}#run={trace_id('t').hex()}")


def test_dropped_content_is_said_to_be_dropped(page, tmp_path):
    dropping = {"normalise": {}, "redact": {"content": "drop"}}
    with serving(apart(lambda: fill(tmp_path, traces(*improvising_run()), processors=dropping))) as server:
        page.goto(f"{server.url}#run=latest")
        expect(page.locator(".row.sentence")).to_have_text("failed (content not kept)")
