"""The page in a browser, served and exported."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import apart, chromium, page, serving  # noqa: F401
from tests.support.harness import pass_through
from tests.support.otlp import calls, improvising_run, llm, returns, root, says, span, span_id, tool, trace_id, traces
from tests.support.process import cli
from tests.support.stores import fill, finding, write

# ruff: noqa: F811

JUDGED = {"normalise": {}, "price": {}, "detect": {}}
MARKUP = "</script><img src=x onerror=alert(1)><!-- [/test] \x1b[31m \u202egnp.exe"
SPELLED = r"</script><img src=x onerror=alert(1)><!-- [/test] \x1b[31m \u202egnp.exe"
LONG_RUN = 10_000


def odd_run():
    image = {"role": "user", "parts": [{"type": "blob", "modality": "image", "content": "iVBORw0K" * 100_000}]}
    huge = "x" * 5_000_000 + " the needle " + "y\n" * 2_500_000
    return [
        llm("ask", [says("user", MARKUP), image], MARKUP, trace="odd", at=1),
        span(MARKUP, {MARKUP: MARKUP, "id": 2**63 - 1}, trace="odd", at=2, error=MARKUP),
        tool("huge", {}, huge, trace="odd", at=3),
        tool("deep", {}, "[" * 50_000 + "]" * 50_000, trace="odd", at=4),
        tool("exact", {"__proto__": MARKUP}, '{"id": 12345678901234567890, "price": 1.10}', trace="odd", at=5),
        root(trace="odd"),
    ]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    spanless = [each for each in improvising_run("spanless", "It is at $99.10.") if each.name != "get_price"]
    rows = {"rows": [{"n": n, "tags": ["a"]} for n in range(100)]}
    question, call = says("user", "List the rows"), calls("list_rows", {})
    listing = [
        llm("first", [says("system", "Be brief."), question], call, tokens=(9000, 10), trace="rows", at=1),
        tool("list_rows", {}, rows, trace="rows", at=2),
        llm("second", [says("system", "Be brief."), question, call, returns(rows)], "Done.", trace="rows", at=3),
        root(trace="rows"),
    ]
    sink = apart(pass_through, folder, [traces(*improvising_run(), *spanless, *listing, *odd_run())], JUDGED)
    write(folder / "capybara.db", sink.views, sink.findings)
    return folder / "capybara.db"


@pytest.fixture(scope="module")
def server(store):
    with serving(store) as served:
        yield served


@pytest.fixture(params=["served", "exported"])
def visit(request, page, store, server, tmp_path):
    """Opens a run, both ways. An exported page must have asked for nothing."""
    exported = request.param == "exported"

    def open_run(trace, rest=""):
        id, url = trace_id(trace).hex(), server.url
        if exported:
            assert cli("export", id, "--html", "-o", "run.html", "-db", store, cwd=tmp_path).returncode == 0
            url = (tmp_path / "run.html").as_uri()
        page.goto(f"{url}#run={id}{rest}")

    yield open_run
    assert page.requests
    assert all(url.startswith((tmp_path / "run.html").as_uri() if exported else server.url) for url in page.requests)


@pytest.mark.slow
def test_a_run_opens_on_the_failed_call_beside_the_invented_answer(page, visit):
    visit("t")
    call, answer = page.locator(".exhibit").nth(0), page.locator(".exhibit").nth(1)
    expect(call).to_contain_text("failed: feed timed out")
    expect(answer).to_contain_text("ACME trades at $212.65.")
    assert call.bounding_box()["y"] == answer.bounding_box()["y"]
    expect(page.locator("[role=treeitem][aria-selected=true]")).to_contain_text("answer")

    page.set_viewport_size({"width": 380, "height": 700})
    assert call.bounding_box()["y"] < answer.bounding_box()["y"]
    assert page.evaluate("main.scrollWidth") <= 380


@pytest.mark.slow
def test_a_call_with_no_span_is_evidence_too(page, server):
    page.goto(f"{server.url}#run={trace_id('spanless').hex()}")
    expect(page.locator(".exhibit h3 a")).to_have_text(["get_price (no span)", "answer"])


def test_each_view_by_its_key(page, visit):
    visit("rows")
    expect(page.locator(".pane")).to_contain_text("Done.")
    page.keyboard.press("m")
    second = page.locator(".turn").nth(1)
    expect(second.locator(".role")).to_have_text(["tool result", "assistant"])
    expect(second.locator(".json")).not_to_contain_text("tags")
    second.get_by_text("100 items").click()
    expect(second.locator(".json")).to_contain_text("tags")
    second.get_by_text("3 earlier messages").click()
    expect(second).to_contain_text("Be brief.")
    page.keyboard.press("c")
    expect(page.locator(".drop")).to_have_text("dropped 8,900 tokens")
    page.keyboard.press("w")
    expect(page.locator(".bar-row .value")).to_have_text(["$0.0014", "<$0.0001"])
    page.locator(".bar-row").first.click()
    expect(page.locator(".span-head h2")).to_have_text("first")
    page.keyboard.press("j")
    expect(page.locator(".span-head h2")).to_have_text("list_rows")
    page.reload()
    expect(page.locator(".span-head h2")).to_have_text("list_rows")
    page.locator("[aria-expanded] .twist").click()
    expect(page.get_by_role("treeitem")).to_have_count(1)


@pytest.mark.slow
def test_recorded_text_stays_text(page, visit):
    visit("odd", f"&span={span_id(MARKUP).hex()}")
    expect(page.locator("h1")).to_contain_text("</script><img src=x onerror=alert(1)><!-- [/test]")
    expect(page.locator(".span-head h2")).to_have_text(SPELLED)
    expect(page.locator(".pane .failure")).to_have_text(f"failed: {SPELLED}")
    page.locator("summary", has_text="Attributes").click()
    expect(page.locator(".entry dd")).to_have_text([SPELLED, str(2**63 - 1)])
    page.keyboard.press("j")
    page.get_by_text("Show more (9,99").click()
    expect(page.get_by_text("Show more (9,94")).to_be_visible()
    with page.expect_download() as saved:
        page.get_by_text("Save it all").click()
    assert saved.value.path().stat().st_size == 10_000_012
    page.keyboard.press("j")
    expect(page.locator(".message.result")).to_contain_text("[")
    page.keyboard.press("j")
    expect(page.locator(".message.result .json")).to_have_text("{id: 12345678901234567890, price: 1.10}")
    expect(page.locator(".message.call .json")).to_contain_text("__proto__")
    page.keyboard.press("m")
    expect(page.locator(".message.assistant .text")).to_have_text(SPELLED)
    expect(page.locator(".message.media")).to_contain_text("iVBORw0K")

    page.keyboard.press("/")
    page.keyboard.type("The needle")
    expect(page.locator(".matches")).to_have_text("1 of 6")
    page.keyboard.press("Enter")
    expect(page.locator(".excerpt mark")).to_have_text("the needle")
    assert page.locator("img").count() == 0
    assert not {"\x1b", "\u202e"} & set(page.inner_text("body") + page.title())


@pytest.mark.slow
def test_the_list_searches_filters_and_leads_to_the_phrase(page, server):
    page.goto(f"{server.url}#page=runs")
    expect(page.locator(".runs .label")).to_have_count(4)
    page.locator(".chip", has_text="improvised").first.click()
    expect(page.locator(".runs .label")).to_have_count(2)
    page.keyboard.press("/")
    page.keyboard.type("trades at 212")
    expect(page.locator(".found mark")).to_have_text(["trades at $212"])
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.keyboard.press("u")
    expect(page.locator("#search")).to_have_value("trades at 212")
    page.goto(f"{server.url}#run=nothing")
    expect(page.locator(".failure")).to_contain_text("No run's id starts with 'nothing'")


@pytest.mark.slow
def test_the_theme_follows_the_system_until_one_is_chosen(page, server):
    def is_dark():
        return json.loads(f"[{page.evaluate('getComputedStyle(document.body).backgroundColor')[4:-1]}]")[0] < 128

    page.goto(server.url)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.keyboard.press("t")
    page.reload()
    assert not is_dark()


@pytest.mark.slow
def test_it_follows_a_store_to_the_end_of_a_long_run(page, tmp_path):
    with serving(apart(fill, tmp_path)) as server:
        page.goto(f"{server.url}#page=runs")
        expect(page.locator(".empty")).to_contain_text("No runs yet")
        apart(fill, tmp_path, traces(root()))
        page.locator(".runs .label").click()
        expect(page.get_by_role("treeitem")).to_have_count(1)
        apart(fill, tmp_path, traces(*(tool("step", {"n": n}, "ok", id=str(n), at=n / 20) for n in range(1, LONG_RUN))))
        expect(page.locator(".run-head")).to_contain_text("10,000 spans")
        page.get_by_role("tree").press("End")
        expect(page.locator("[aria-selected=true]")).to_contain_text(f"n={LONG_RUN - 1}")
        expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
        assert page.get_by_role("treeitem").count() < 100


@pytest.mark.slow
def test_a_long_conversation_shows_its_drop_at_a_glance_and_n_steps_through_findings(page, tmp_path):
    history, turns = [says("user", "Go")], []
    for n in range(30):
        history = [*history, says("assistant", f"a{n}"), says("user", f"u{n}")]
        turns.append(llm(f"turn{n}", history, f"a{n + 1}", tokens=(1000 + 100 * (n % 20), 5), at=n))
    store = apart(lambda: fill(tmp_path, traces(*turns, root()), findings=[finding("turn3"), finding("turn9")]))
    with serving(store) as server:
        page.goto(f"{server.url}#run=latest&view=context")
        expect(page.locator(".profile a")).to_have_count(30)
        page.get_by_text("Turn 21 dropped 1,900 tokens").click()
        expect(page.locator(".span-head h2")).to_have_text("turn20")
        for key, name in ("n", "turn3"), ("n", "turn9"), ("N", "turn3"):
            page.keyboard.press(key)
            expect(page.locator(".span-head h2")).to_have_text(name)
        page.keyboard.press("m")
        page.get_by_text("Show more (10 turns left)").click()
        expect(page.locator(".turn")).to_have_count(30)


@pytest.mark.slow
def test_the_exporters_index_leads_to_a_run_and_back(page, tmp_path):
    request = traces(*improvising_run(), *improvising_run("other"))
    apart(pass_through, tmp_path, [request], JUDGED, {"html": {"directory": tmp_path / "reports"}})
    page.goto((tmp_path / "reports" / "index.html").as_uri())
    page.locator("#search").fill(trace_id("other").hex())
    expect(page.locator(".runs .label")).to_have_count(1)
    page.locator(".runs .label").click()
    expect(page.locator(".run-head code")).to_have_text(trace_id("other").hex())
    page.get_by_text("← Runs").click()
    expect(page.locator(".runs .label")).to_have_count(2)


@pytest.mark.slow
def test_plumbing_is_folded_until_it_is_asked_for(page, tmp_path):
    relays = [span(f"relay{n}", parent=f"relay{n - 1}" if n else "root") for n in range(9)]
    turn = llm("turn", [says("user", "When?")], "Now.", parent="relay8")
    write(tmp_path / "s.db", apart(pass_through, tmp_path, [traces(root(), *relays, turn)], JUDGED).views)
    with serving(tmp_path / "s.db") as served:
        page.goto(f"{served.url}#run={trace_id('t').hex()}")
        expect(page.get_by_role("treeitem")).to_have_count(2)
        page.get_by_text("List 9 spans").click()
        expect(page.get_by_role("treeitem")).to_have_count(11)
