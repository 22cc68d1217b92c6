"""Who may use `capybara serve`: tokens, a proxy's user header, path prefixes and other sites."""

import asyncio
import json
import time
from urllib.parse import urlencode

import pytest

from capybara_collector.viewer.web.access.tokens import SIGNED_IN_SECONDS, Tokens
from tests.support import tui
from tests.support.browser import apart, chromium, page, serving  # noqa: F401
from tests.support.otlp import improvising_run
from tests.support.process import cli, cli_json
from tests.support.reverse_proxy import reverse_proxy

SHARED, ADAS = "shared-0123456789abcdef", "adas-0123456789abcdef"
WITH_TOKEN = {"CAPYBARA_SERVE_TOKEN": SHARED}
BEARER = {"Authorization": f"Bearer {SHARED}"}
HEADER = "X-Forwarded-Email"
SCORES = "/api/runs/latest/scores"

pytestmark = pytest.mark.slow


def filled(location):
    return apart(asyncio.run, tui.fill(location, *improvising_run()))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return filled(tmp_path_factory.mktemp("access") / "capybara.db")


@pytest.fixture(scope="module")
def server(store):
    """It takes a shared token and Ada's, from a file as Notepad saves it."""
    (file := store.with_name("tokens")).write_bytes(f"\ufeff# ours\r\n\r\n{ADAS}\tAda Lovelace \r\n".encode())
    with serving(store, "--token-file", file, env=WITH_TOKEN) as served:
        yield served


def sign_in(client, path="/", headers=None, **fields):
    status, answered, body = client.request(path, "POST", urlencode(fields), **headers or {})
    return status, answered.get("Set-Cookie", ""), body.decode()


def cookie_of(client, **fields):
    return {"Cookie": sign_in(client, **fields)[1].partition(";")[0]}


def post(client, path, value, **headers):
    return client.request(path, "POST", json.dumps(value), **{"Content-Type": "application/json"} | headers)[0]


@pytest.mark.parametrize(
    ("words", "env", "said"),
    [
        ("-addr 0.0.0.0:0", {}, "could read every run"),
        ("-addr :0 --read-only", {}, "could read every run"),
        ("-addr [::]:0", {}, "could read every run"),
        ("--url https://traces.test", {}, "reach https://traces.test could read"),
        ("", {"CAPYBARA_SERVE_TOKEN": " "}, "CAPYBARA_SERVE_TOKEN is empty"),
        ("", {"CAPYBARA_SERVE_TOKEN": "hunter2"}, "under 16 characters"),
        ("--token-file missing", {}, "cannot read the token file missing"),
        ("--trusted-proxy 127.0.0.1", {}, "needs --user-header"),
        ("--user-header X-User --trusted-proxy 0.0.0.0/0", {}, "claim to be any user"),
        ("--user-header X-User --trusted-proxy proxy", {}, "takes an address or range"),
        ("--user-header X-User:", {}, "takes a header's name"),
        ("--url traces.test", WITH_TOKEN, "--url takes an address"),
        ("--url http://me:hunter2@traces.test", WITH_TOKEN, "--url takes an address"),
        ("--url http://traces.test:port", WITH_TOKEN, "--url takes an address"),
    ],
)
def test_it_does_not_start_unsafely(tmp_path, words, env, said):
    done = cli("serve", *words.split(), cwd=tmp_path, env=env)
    assert (done.returncode, said in done.stderr, "hunter2" in done.stderr) == (2, True, False), done.stderr


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Authorization": "Bearer"},
        {"Authorization": f"Bearer {SHARED}x"},
        {"Authorization": f"Basic {SHARED}"},
        {"Authorization": "Bearer \xff"},
        {HEADER: "ada@example.com"},
        {"Host": "elsewhere.test"},
    ],
)
def test_without_a_token_nothing_is_read_or_written(server, headers):
    for path in ("/", "/api/runs", "/api/runs/latest", "//api/runs", "/%61pi/runs", f"/api/runs?token={SHARED}"):
        status, _, body = server.request(path, **headers)
        assert (status, b"get_price" in body) == (401, False)
    assert post(server, SCORES, {"name": "no", "value": 1}, **headers) == 401
    assert server.request("/healthz", **headers)[0] == 200


def test_a_token_works_under_any_host_name(server):
    assert server.request("/api/runs", **BEARER, Host="traces.test")[0] == 200


def test_signing_in_and_out(server):
    for fields, said in [
        ({"token": "wrong", "name": '"><b>'}, "not valid"),
        ({"token": SHARED}, "give your name"),
        ({"token": SHARED, "name": " ada  lovelace"}, "belongs to someone"),
    ]:
        status, cookie, body = sign_in(server, **fields)
        assert (status, cookie, said in body, "><b>" in body) == (401, "", True, False)
    status, cookie, _ = sign_in(server, token=f" {SHARED}\n", name="Zoë; 李")
    assert (status, SHARED in cookie, "HttpOnly; SameSite=Lax" in cookie, "Secure" in cookie) == (
        303,
        False,
        True,
        False,
    )
    name, _, value = cookie.partition(";")[0].partition("=")
    assert "Zoë; 李" in server.request("/logout", Cookie=f'other={{"a": 1}}; {name}={value}')[2].decode()
    for changed in (value.replace("Zo", "Jo"), value[:-1], "", "::", "a:\xb2:b", f"a:{'9' * 5000}:b"):
        assert server.request("/api/runs", Cookie=f"{name}={changed}")[0] == 401
    assert "Max-Age=0" in server.request("/logout", "POST")[1]["Set-Cookie"]
    assert b"Ada Lovelace" in server.request("/logout", **cookie_of(server, token=ADAS, name="Eve"))[2]
    over_tls = {"Origin": "https://traces.test", "Host": "traces.test"}
    assert sign_in(server, headers=over_tls, token=ADAS)[1].endswith("Secure")


def test_a_sign_in_expires(monkeypatch):
    cookie, now = (tokens := Tokens(SHARED, None)).sign_in(SHARED, "Kim"), time.time()
    assert tokens.signed_in(cookie) == "Kim"
    monkeypatch.setattr(time, "time", lambda: now + SIGNED_IN_SECONDS + 1)
    assert tokens.signed_in(cookie) is None


def test_a_withdrawn_token_stops_at_once(store, tmp_path):
    (file := tmp_path / "tokens").write_text(f"{ADAS} ada\n{SHARED}")
    with serving(store, "--token-file", file, log="cannot read the token file") as served:
        ada, kim = cookie_of(served, token=ADAS), cookie_of(served, token=SHARED, name="kim")
        assert [served.request("/api/runs", **each)[0] for each in (ada, kim)] == [200, 200]
        file.write_text(SHARED)
        assert [served.request("/api/runs", **each)[0] for each in (ada, kim)] == [401, 200]
        file.unlink()
        status, _, body = served.request("/api/runs", **kim)
        assert (status, str(file).encode() in body) == (503, False)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ],
)
def test_another_site_writes_nothing(server, store, headers, status):
    assert post(server, SCORES, {"name": "forged", "value": 1}, **cookie_of(server, token=ADAS), **headers) == status
    assert "forged" not in cli_json("runs", cwd=store.parent)[0]["scores"]
    assert server.request(SCORES, "OPTIONS", **headers)[0] == 405
    if status == 403:
        assert sign_in(server, headers=headers, token=ADAS)[:2] == (403, "")
        assert server.request("/logout", "POST", **headers)[0] == 403


def test_a_large_body_is_refused(server):
    assert post(server, SCORES, {"name": "long", "value": 1, "comment": "x" * 70_000}, **BEARER) == 413


def test_read_only_writes_nothing(store):
    [finding] = cli_json("findings", cwd=store.parent)
    with serving(store, "--read-only") as served:
        assert post(served, SCORES, {"name": "refused", "value": 1}) == 403
        assert post(served, f"/api/problems/{finding['fingerprint']}/mute", {"reason": "known"}) == 403
        assert served.get("/api/viewer")["can_write"] is False
    assert "refused" not in cli_json("runs", cwd=store.parent)[0]["scores"]
    assert cli_json("mute", cwd=store.parent) == []


@pytest.mark.parametrize("strips", [False, True])
def test_behind_single_sign_on_it_records_who_scored_and_muted(new_store, tmp_path, strips):
    location = filled(new_store())
    db = getattr(location, "secret", location)
    options = ("--url", "https://Tools.test/ai/traces/", "--user-header", HEADER.lower())
    sets = {"Host": "tools.test", HEADER: "ada@example.com"}
    with reverse_proxy("/ai/traces", strips, sets) as proxy, serving(db, *options) as proxy.upstream:
        client, own = proxy.client, {"Origin": "https://tools.test"}
        assert client.request("/ai/traces/")[0] == 200
        [finding] = cli_json("findings", "-db", db, cwd=tmp_path)
        assert post(client, f"/ai/traces{SCORES}", {"name": "helpful", "value": 0}, **own) == 200
        assert post(client, f"/ai/traces/api/problems/{finding['fingerprint']}/mute", {"reason": "known"}, **own) == 200
        assert proxy.upstream.request("/ai/traces", **sets)[1]["Location"] == "/ai/traces/"
        assert proxy.upstream.request("/api/runs")[0] == 401
        assert proxy.upstream.request("/api/runs", **sets | {"Host": "rebound.test"})[0] == 403
        assert proxy.upstream.request("/api/runs", **sets, **{HEADER.upper(): "eve"})[0] == 400
    assert "human, ada@example.com" in cli("show", "latest", "-db", db, cwd=tmp_path).stdout
    assert [mute["author"] for mute in cli_json("mute", "-db", db, cwd=tmp_path)] == ["ada@example.com"]


def test_the_user_header_counts_only_from_the_proxy(store):
    with serving(store, "--user-header", HEADER, "--trusted-proxy", "192.0.2.0/24, 2001:db8::1") as served:
        status, _, body = served.request("/api/runs", **{HEADER: "ada", "X-Forwarded-For": "192.0.2.1"})
    assert (status, b"came from 127.0.0.1" in body) == (401, True)


def test_commands_record_their_author(tmp_path):
    filled(tmp_path / "capybara.db")
    env = {"CAPYBARA_AUTHOR": "kim"}
    assert cli("mute", "--type", "improvised", "--reason", "known", cwd=tmp_path, env=env).returncode == 0
    assert "kim" in cli("mute", cwd=tmp_path).stdout
    assert cli_json("score", "latest", "ok=1", cwd=tmp_path, env=env)[0]["author"] == "kim"


@pytest.mark.parametrize(("strips", "slash"), [(False, "/"), (False, ""), (True, "/"), (True, "")])
def test_a_browser_follows_a_link_through_the_sign_in(page, store, strips, slash):  # noqa: F811
    [run] = cli_json("runs", cwd=store.parent)
    with reverse_proxy("/capybara", strips) as proxy:
        url = f"http://tools.test:{proxy.server_port}/capybara"
        with serving(store, "--url", url, env=WITH_TOKEN) as proxy.upstream:
            page.goto(f"{url}{slash}#run={run['trace_id']}")
            page.get_by_label("Token", exact=True).fill(SHARED)
            page.get_by_label("Your name").fill("Kim")
            page.keyboard.press("Enter")
            page.get_by_text("$212.65").first.wait_for()
            assert page.evaluate("document.cookie") == ""
            page.goto(f"{url}/logout")
            page.get_by_role("button", name="Sign out").click()
            page.get_by_role("button", name="Sign in").wait_for()


def test_a_page_on_another_port_cannot_write_with_the_browsers_cookie(chromium, store):  # noqa: F811
    """Ports are one site to a cookie, and plain HTTP has no Sec-Fetch-Site, so only Origin tells them apart."""
    send = """([url, mode]) => fetch(url, {method: "POST", mode, credentials: "include", referrerPolicy: "same-origin",
        headers: {"Content-Type": "application/json"}, body: JSON.stringify({name: mode, value: 1})}).catch(() => 0)"""
    with (
        reverse_proxy() as proxy,
        reverse_proxy("/nothing") as neighbour,
        serving(store, env=WITH_TOKEN) as proxy.upstream,
        chromium.new_context() as browser,
    ):
        tab, url = browser.new_page(), f"http://tools.test:{proxy.server_port}"
        tab.goto(url)
        tab.get_by_label("Token", exact=True).fill(SHARED)
        tab.get_by_label("Your name").fill("Kim")
        with tab.expect_navigation():
            tab.keyboard.press("Enter")
        tab.evaluate(send, [url + SCORES, "same-origin"])
        tab.goto(f"http://tools.test:{neighbour.server_port}")
        for mode in ("no-cors", "cors"):
            tab.evaluate(send, [url + SCORES, mode])
    assert [status for _, path, status in proxy.seen if path == SCORES] == [200, 403, 405]
    assert {*cli_json("runs", cwd=store.parent)[0]["scores"]} == {"same-origin"}
