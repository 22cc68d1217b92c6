"""TLS, tokens, proxies, and keeping web pages out."""

import asyncio
import ssl

import aiohttp
import grpc
import pytest
import trustme
from yarl import URL

from capybara_collector.pipeline.config import ConfigError, to_yaml
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.network.outbound import proxy_for
from capybara_collector.receivers import otlp as otlp_receiver
from tests.support.configured_pipeline import ANY_PORT, QUICK_RETRY, checked, config, in_loop, running
from tests.support.otlp import root, traces
from tests.support.process import Capybara
from tests.support.upstream import Answer, Upstream, until

REQUEST = traces(root())
AUTH = {"auth": {"authenticator": "bearertokenauth"}}
both_protocols = pytest.mark.parametrize("protocol", ["grpc", "http"])


def issue(folder, name):
    """An authority, and a certificate that it signed, as `tls` keys."""
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1", "collector.test")
    files = {key: str(folder / f"{name}-{key}.pem") for key in ("ca_file", "cert_file", "key_file")}
    pems = authority.cert_pem, leaf.cert_chain_pems[0], leaf.private_key_pem
    for pem, path in zip(pems, files.values(), strict=True):
        pem.write_to_path(path)
    return files


def identity(files):
    return {key: files[key] for key in ("cert_file", "key_file")}


async def reaches(folder, server, protocol, extensions=None, secure=True, **settings):
    """Whether a second capybara, with these exporter settings, gets a span through."""
    endpoint = f"{'https' if secure else 'http'}://{server.addresses[protocol]}"
    exporter = {"endpoint": endpoint, "sending_queue": {"enabled": False}} | settings
    async with running(folder / "client", config({f"otlp_{protocol}": exporter}, extensions=extensions)) as client:
        return (await client.post(REQUEST)).status == 200


@both_protocols
@in_loop
async def test_tls(tmp_path, protocol):
    ours, other = issue(tmp_path, "ours"), issue(tmp_path, "other")
    trust = {"ca_file": ours["ca_file"]}
    async with running(tmp_path, config(protocols={protocol: ANY_PORT | {"tls": identity(ours)}})) as server:
        assert await reaches(tmp_path, server, protocol, tls=trust)
        assert await reaches(tmp_path, server, protocol, tls=trust | {"server_name_override": "collector.test"})
        assert not await reaches(tmp_path, server, protocol, tls=trust | {"server_name_override": "other.test"})
        assert not await reaches(tmp_path, server, protocol, tls={"ca_file": other["ca_file"]})
        assert not await reaches(tmp_path, server, protocol, secure=False)


@both_protocols
@pytest.mark.parametrize("reload_interval", ["0", "1ms"])
@in_loop
async def test_mutual_tls(tmp_path, protocol, reload_interval):
    ours, clients = issue(tmp_path, "ours"), issue(tmp_path, "clients")
    tls = identity(ours) | {"client_ca_file": clients["ca_file"], "reload_interval": reload_interval}
    trust = {"ca_file": ours["ca_file"]}
    async with running(tmp_path, config(protocols={protocol: ANY_PORT | {"tls": tls}})) as server:
        assert await reaches(tmp_path, server, protocol, tls=trust | identity(clients))
        assert not await reaches(tmp_path, server, protocol, tls=trust)
        assert not await reaches(tmp_path, server, protocol, tls=trust | identity(ours))


@both_protocols
@in_loop
async def test_a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(tmp_path, protocol):
    tls = identity(issue(tmp_path, "ours")) | {"reload_interval": "1ms"}
    async with running(tmp_path, config(protocols={protocol: ANY_PORT | {"tls": tls}})) as server:
        trust = {"ca_file": issue(tmp_path, "ours")["ca_file"]}
        assert await reaches(tmp_path, server, protocol, tls=trust)
        (tmp_path / "ours-key_file.pem").write_text("half written")
        assert await reaches(tmp_path, server, protocol, tls=trust)


@both_protocols
@pytest.mark.parametrize(
    ("key", "file", "reason"),
    [
        ("cert_file", "absent.pem", "No such file"),
        ("key_file", "absent.pem", "No such file"),
        ("cert_file", "ours-key_file.pem", "it holds no PEM certificate"),
        ("key_file", "other-key_file.pem", "it is not the unencrypted PEM private key of cert_file"),
        ("client_ca_file", "c.yaml", "it holds no PEM certificate"),
    ],
)
@in_loop
async def test_a_bad_file_is_named(tmp_path, protocol, key, file, reason):
    issue(tmp_path, "other")
    tls = identity(issue(tmp_path, "ours")) | {key: str(tmp_path / file)}
    with pytest.raises(CapybaraError, match=f"tls.{key} .*{file}: {reason}"):
        async with running(tmp_path, config(protocols={protocol: ANY_PORT | {"tls": tls}})):
            pass


@pytest.mark.parametrize("block", ["tls", "auth"])
def test_an_empty_block_does_not_leave_the_port_open(tmp_path, block):
    with pytest.raises(ConfigError, match=rf"http\.{block}\.\w+: is required"):
        checked(tmp_path, config(protocols={"http": {block: None}}))


@both_protocols
@in_loop
async def test_tokens(tmp_path, protocol):
    guarded = config(extensions={"bearertokenauth": {"tokens": ["old", "new"]}}, protocols={protocol: ANY_PORT | AUTH})
    async with running(tmp_path, guarded) as server:
        for token, taken in ("old", True), ("new", True), ("ne", False), ("newer", False):
            own = {"bearertokenauth": {"token": token}}
            assert await reaches(tmp_path, server, protocol, own, secure=False, **AUTH) is taken
        for header, taken in ("bearer new", True), ("new", False), ("Basic new", False), ("Bearer", False):
            assert await reaches(tmp_path, server, protocol, secure=False, headers={"Authorization": header}) is taken


@in_loop
async def test_how_a_request_with_no_token_is_answered(tmp_path):
    protocols = {"http": ANY_PORT | AUTH, "grpc": ANY_PORT | AUTH}
    extensions = {"bearertokenauth": {"token": "t0ken", "scheme": "", "header": "X-Key"}}
    async with running(tmp_path, config(extensions=extensions, protocols=protocols)) as server:
        assert (await server.post(REQUEST)).status == 401
        assert (await server.post(REQUEST, {"X-Key": "tökén"})).status == 401
        assert (await server.post(REQUEST, {"X-Key": "t0ken"})).status == 200
        async with grpc.aio.insecure_channel(server.addresses["grpc"]) as channel:
            call = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")(b"")
            assert await call.code() is grpc.StatusCode.UNAUTHENTICATED
            with pytest.raises(grpc.aio.AioRpcError):
                await call


@in_loop
async def test_a_token_file_is_read_again(tmp_path):
    (file := tmp_path / "tokens").write_bytes(b"\xef\xbb\xbffirst # the shop\r\n\r\n# gone\r\nsecond\r\n")
    data = config(extensions={"bearertokenauth": {"filename": str(file)}}, protocols={"http": ANY_PORT | AUTH})
    async with running(tmp_path, data) as server:

        async def statuses(*tokens):
            return [(await server.post(REQUEST, {"Authorization": f"Bearer {each}"})).status for each in tokens]

        assert await statuses("first", "second", "#", "gone") == [200, 200, 401, 401]
        file.write_text("")
        assert await statuses("first", "") == [503, 503]
        file.write_text("third")
        assert await statuses("first", "third") == [401, 200]


@both_protocols
@in_loop
async def test_a_wrong_token_loses_nothing_once_its_file_is_mended(tmp_path, protocol):
    (file := tmp_path / "token").write_text("wrong\n")
    async with Upstream(protocol, lambda c: Answer(200 if c.headers["authorization"] == "Bearer right" else 401)) as up:
        exporter = {"endpoint": f"http://127.0.0.1:{up.port}"} | AUTH | QUICK_RETRY
        data = config({f"otlp_{protocol}": exporter}, extensions={"bearertokenauth": {"filename": str(file)}})
        async with running(tmp_path, data) as client:
            await client.post(REQUEST)
            await until(lambda: up.calls)
            file.write_text("right\n")
            await until(lambda: up.names == ["root"])


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"extensions": {}}, "auth.authenticator: bearertokenauth is not defined under extensions"),
        ({"service": {"extensions": []}}, "bearertokenauth is not enabled; add it to service.extensions"),
        ({"extensions": {"bearertokenauth": {"token": " "}}}, "a token cannot be empty"),
        ({"extensions": {"bearertokenauth": None}}, "one of token, tokens and filename is required"),
        ({"receivers": {"otlp": {"protocols": {"http": {"auth": {"authenticator": "health_check"}}}}}}, "is no auth"),
    ],
)
def test_a_file_that_would_not_authenticate_is_refused(tmp_path, change, problem):
    data = config(extensions={"bearertokenauth": {"token": "x"}, "health_check": None}, protocols={"http": AUTH})
    with pytest.raises(ConfigError, match=problem):
        checked(tmp_path, data | change | {"service": data["service"] | change.get("service", {})})


def test_tokens_are_never_printed(tmp_path):
    extensions = {"bearertokenauth": {"tokens": ["s3cret"]}, "bearertokenauth/b": {"token": "s3cret"}}
    exporter = {"endpoint": "http://localhost:1", "proxy_url": "http://me:s3cret@localhost:2"}
    exporter["headers"] = [{"name": "x-team", "value": "s3cret"}]
    assert "s3cret" not in to_yaml(checked(tmp_path, config({"otlp_http": exporter}, extensions=extensions)))


BROWSER = {"User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "http://rebound.test:4318", "Host": "rebound.test:4318"}, 403),
        ({"Host": "rebound.test:4318"} | BROWSER, 403),
        ({"Host": "localhost.rebound.test", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "[::1]:4318"} | BROWSER, 200),
        ({"Host": "capybara.observability.svc:4318", "User-Agent": "OTel-OTLP-Exporter-Python/1.44"}, 200),
        ({"Host": "host.docker.internal:4318", "User-Agent": "node", "Sec-Fetch-Mode": "cors"}, 200),
    ],
)
@in_loop
async def test_web_pages_are_kept_out_and_sdks_let_in(tmp_path, headers, status):
    async with running(tmp_path, config({"file": {"path": str(tmp_path / "out")}})) as server:
        response = await server.post(REQUEST, headers)
    assert (response.status, bool((tmp_path / "out").read_bytes())) == (status, status == 200)
    assert "Access-Control-Allow-Origin" not in response.headers


@in_loop
async def test_cors_lets_in_the_origins_that_it_names(tmp_path):
    cors = {"allowed_origins": ["https://*.shop.test"], "allowed_headers": ["Authorization"], "max_age": 60}
    data = config(extensions={"bearertokenauth": {"token": "t"}}, protocols={"http": ANY_PORT | AUTH | {"cors": cors}})
    page = {"Origin": "https://app.shop.test"}
    async with running(tmp_path, data) as server:
        preflight = await server.post(REQUEST, page | {"Access-Control-Request-Method": "POST"}, "OPTIONS")
        assert (preflight.status, preflight.headers["Access-Control-Max-Age"]) == (204, "60")
        assert {"content-type", "Authorization"} <= set(preflight.headers["Access-Control-Allow-Headers"].split(", "))
        for token, status in ("t", 200), ("u", 401):
            response = await server.post(REQUEST, page | {"Authorization": f"Bearer {token}"})
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (status, page["Origin"])
        for origin in "https://app.shop.test.evil.test", "http://app.shop.test", "https://evilshop.test":
            assert (await server.post(REQUEST, {"Origin": origin}, "OPTIONS")).status == 403


@pytest.mark.parametrize(
    ("loopback", "settings", "warning"),
    [(True, {}, None), (False, {}, "anyone who can reach"), (False, AUTH, "unencrypted")],
)
@in_loop
async def test_listening_beyond_loopback_warns(tmp_path, monkeypatch, caplog, loopback, settings, warning):
    if not loopback:
        monkeypatch.setattr(otlp_receiver, "is_loopback", lambda _: False)  # Tests bind nothing else.
    data = config(extensions={"bearertokenauth": {"token": "t"}}, protocols={"http": ANY_PORT | settings})
    async with running(tmp_path, data):
        assert [warning in message for message in caplog.messages] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("url", "proxy"),
    [
        ("http://a.test", "http://plain.test:1"),
        ("https://a.test", "http://secure.test:2"),
        ("https://a.inside.test", None),
        ("http://10.1.2.3:4318", None),
        ("http://localhost:4318", None),
    ],
)
def test_the_environment_names_the_proxy(monkeypatch, url, proxy):
    for name, value in ("http", "plain.test:1"), ("https", "http://secure.test:2"), ("no", ".inside.test, 10.0.0.0/8"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.setenv(f"{name.upper()}_PROXY", value)
    assert proxy_for(URL(url)) == (proxy and URL(proxy))


@in_loop
async def test_a_proxy_is_used_and_is_not_shown_the_token_of_a_tunnel(tmp_path, monkeypatch):
    heads = []

    async def proxy(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(proxy, "127.0.0.1", 0) as listener:
        monkeypatch.setenv("https_proxy", f"127.0.0.1:{listener.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "other.test")
        exporter = {"endpoint": "https://upstream.test", "headers": {"Authorization": "s3cret"}}
        async with running(tmp_path, config({"otlp_http": exporter})) as client:
            await client.post(REQUEST)
            await until(lambda: heads)
    assert heads[0].startswith(b"CONNECT upstream.test:443 ")
    assert b"s3cret" not in heads[0]


def test_the_secure_configuration_runs(tmp_path):
    files = issue(tmp_path, "ours")
    (tmp_path / "tokens").write_text("t0ken\n")
    env = {"CAPYBARA_TLS_CERT": files["cert_file"], "CAPYBARA_TLS_KEY": files["key_file"], "CAPYBARA_TOKENS": "tokens"}
    env |= {"CAPYBARA_HEALTH": "127.0.0.1:0", "CAPYBARA_METRICS_PORT": "0"}
    server = Capybara(tmp_path, "-c", "secure", env=env)

    async def post(token):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/x-protobuf"}
        url, trust = (
            f"https://127.0.0.1:{server.http_port}/v1/traces",
            ssl.create_default_context(cafile=files["ca_file"]),
        )
        async with aiohttp.ClientSession(headers=headers) as session, session.post(url, ssl=trust) as response:
            return response.status

    server.start()
    try:
        server.wait_for_log('"msg": "ready"')
        assert [asyncio.run(post(token)) for token in ("t0ken", "guess")] == [200, 401]
    finally:
        assert server.stop() == 0
    assert all(line.startswith('{"level": ') for line in server.log.splitlines())
    assert "guess" not in server.log
