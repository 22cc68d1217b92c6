"""A page in a real browser cannot post spans, unless `cors` names its origin."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from capybara_collector.pipeline.codec import encode_json
from tests.support.browser import chromium  # noqa: F401
from tests.support.otlp import improvising_run, traces
from tests.support.process import Capybara, cli_json

pytestmark = pytest.mark.slow

POST = """async ([url, body]) => {
    const json = {'content-type': 'application/json'};
    navigator.sendBeacon(url, body);
    const ways = [{mode: 'no-cors'}, {mode: 'no-cors', headers: json, referrerPolicy: 'no-referrer'}, {headers: json}];
    let status;
    for (const way of ways) status = await fetch(url, {method: 'POST', body, ...way}).then(r => r.status, () => null);
    return status;
}"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("allowed", [False, True])
def test_a_page_posts_only_if_its_origin_is_allowed(chromium, site, allowed, tmp_path):  # noqa: F811
    running = Capybara(tmp_path, "-c", "pipeline.yaml")
    http = {"endpoint": f"127.0.0.1:{running.http_port}"} | ({"cors": {"allowed_origins": [site]}} if allowed else {})
    pipeline = {"receivers": ["otlp"], "processors": ["normalise", "redact"], "exporters": ["sqlite"]}
    settings = {
        "receivers": {"otlp": {"protocols": {"http": http}}},
        "processors": {"normalise": {}, "redact": {}},
        "exporters": {"sqlite": {}},
        "service": {"pipelines": {"traces": pipeline}},
    }
    (tmp_path / "pipeline.yaml").write_text(json.dumps(settings))
    body = encode_json(traces(*improvising_run("t", "It is $5."))).decode()
    with running, chromium.new_page() as tab:
        tab.goto(site)
        status = tab.evaluate(POST, [f"{running.http_url}/v1/traces", body])
    assert (status, len(cli_json("runs", cwd=tmp_path))) == ((200, 1) if allowed else (None, 0))
    assert ("came from a web page" in running.log) != allowed
