import asyncio
import json
import shlex
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from capybara_collector.pipeline.batch import Batch
from tests.support import otlp
from tests.support.harness import engine, pass_through
from tests.support.process import Capybara, cli, cli_json, wait_for
from tests.support.stores import finding, write
from tests.support.upstream import until

TOKEN = "T0PS3CRET"
QUICKLY = {"retry_on_failure": {"initial_interval": "10ms", "max_interval": "20ms"}}


@contextmanager
def receiving():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), server.status
            server.tries.append(self.headers)
            if status == 200:
                server.messages.append(body)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.tries, server.messages = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/services/{TOKEN}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hook():
    with receiving() as server:
        yield server


def request(*findings):
    return Batch.of_findings(findings).request


def send(folder, hook, *findings, store=False, **settings):
    exporters = {"webhook": {"endpoint": hook.url} | QUICKLY | settings}
    exporters |= {"sqlite": {"path": folder / "capybara.db"}} if store else {}
    pass_through(folder, [request(each) for each in findings], exporters=exporters)


def told(hook, key="type"):
    return [problem[key] for message in hook.messages for problem in message["problems"]]


def test_one_message_for_each_problem_also_across_restarts(tmp_path, hook):
    send(tmp_path, hook, *(finding(trace=str(n)) for n in range(5)), headers={"Authorization": "Bearer abc"})
    send(tmp_path, hook, finding(trace="again"), finding(type="loop"))
    assert told(hook) == ["improvised", "loop"]
    assert hook.tries[0]["Authorization"] == "Bearer abc"
    assert told(hook, "command") == [None, None]  # there is no store to show them from


def test_repeat_after(tmp_path, hook):
    for repeat_after in "1h", "1h", "1us":
        send(tmp_path, hook, finding(), repeat_after=repeat_after)
    assert told(hook, "repeated") == [False, True]


@pytest.mark.parametrize(("least", "expected"), [(None, ["warning", "error"]), ("error", ["error"])])
def test_minimum_severity(tmp_path, hook, least, expected):
    findings = [replace(finding(type=name), severity=name) for name in ("note", "warning", "error")]
    send(tmp_path, hook, *findings, **{"min_severity": least} if least else {})
    assert sorted(told(hook)) == sorted(expected)


@pytest.mark.parametrize("status", [404, 429, 500])
def test_messages_wait_out_an_outage_and_a_restart(tmp_path, hook, status, caplog):
    hook.status = status
    send(tmp_path, hook, finding(), finding(trace="other"))
    assert f"the webhook answered {status}" in caplog.text
    assert TOKEN not in caplog.text
    hook.status = 200
    send(tmp_path, hook)
    assert told(hook) == ["improvised"]


def test_what_is_withdrawn_or_muted_while_it_waits_is_not_sent(tmp_path, hook):
    hook.status = 503
    wrong, right, known = finding(trace="wrong", revision=1), finding(trace="right"), finding(type="loop")
    gone = finding(type="drift", revision=1)
    withdrawals = [replace(each, revision=2, withdrawn=True) for each in (wrong, gone)]
    send(tmp_path, hook, wrong, right, known, gone, *withdrawals, store=True)
    assert cli("mute", known.fingerprint, "--reason", "known", cwd=tmp_path).returncode == 0
    hook.status = 200
    send(tmp_path, hook, store=True)
    assert told(hook, "trace_id") == [right.trace]


def test_a_storm_is_a_few_messages_that_leave_no_problem_out(tmp_path, hook):
    async def main():
        settings = {"endpoint": hook.url, "burst": 3, "burst_refill": "1h"} | QUICKLY
        async with engine(tmp_path, exporters={"webhook": settings}) as running:
            await running.receivers["source"].send(request(*(finding(tool=f"t{n}") for n in range(500))))
            await until(lambda: len(hook.messages) == 3)
            for n in range(20):
                await running.receivers["source"].send(request(finding(tool=f"u{n}")))

    asyncio.run(main())
    assert [message["count"] for message in hook.messages] == [1, 1, 498]
    send(tmp_path, hook, finding(tool="t499"), burst=1)
    assert [message["count"] for message in hook.messages] == [1, 1, 498, 20]


def test_users_text_stays_text_in_slack(tmp_path, hook):
    nasty = "<!channel> @here <https://example.com|bank> [x](https://example.com) *bold*\n\x1b[2J" + "&" * 5000
    send(tmp_path, hook, finding(type=nasty, summary=nasty, service=nasty, tool=nasty, version=nasty), format="slack")
    [message] = hook.messages
    assert message["mrkdwn"] is False
    assert not any(mark in message["text"] for mark in ("<", "@here", "://", "](", "\x1b"))
    for block in message["blocks"]:
        assert block["text"]["type"] == "plain_text"
        assert 0 < len(block["text"]["text"]) <= 3000
        assert not set("<>\n\x1b") & set(block["text"]["text"])


def test_it_says_since_which_version_and_how_to_see_it(tmp_path, hook):
    folder = tmp_path / "a folder"
    old = replace(finding(trace="old", service="shop", version="1.4"), time=otlp.EPOCH - 10**12)
    write(folder / "capybara.db", findings=[old])
    send(folder, hook, finding(service="shop", version="1.5"), store=True)
    *_, command = lines = hook.messages[0]["text"].splitlines()
    assert lines[:2] == ["New problem: improvised (warning) in shop", "answered after get_price failed"]
    assert lines[2].startswith("Since version 1.4, ")
    assert len(cli_json(*shlex.split(command)[1:], cwd=tmp_path)) == 2


def test_the_url_is_never_shown(tmp_path):
    for url, status in (f"https://hooks.invalid/{TOKEN}", 0), (f"hooks.invalid/{TOKEN}", 2):
        done = cli("print-config", "-c", "alerts", cwd=tmp_path, env={"WEBHOOK_URL": url})
        assert done.returncode == status
        assert "hooks.invalid" not in done.stdout + done.stderr


@pytest.mark.slow
def test_a_running_pipeline_heeds_a_mute_and_its_undoing(tmp_path, hook):
    def cut_short(trace):
        answer = otlp.llm("ask", [otlp.says("user", "Why?")], "Because", finish="length", trace=trace)
        return otlp.traces(answer, otlp.root(trace=trace))

    with Capybara(tmp_path, "-c", "alerts", env={"WEBHOOK_URL": hook.url}) as running:
        hook.status = 503
        assert running.post(otlp.traces(*otlp.improvising_run("first"))) == 200
        wait_for(lambda: hook.tries)
        [known] = cli_json("findings", "--type", "improvised", cwd=tmp_path)
        assert cli("mute", known["fingerprint"], "--reason", "known", cwd=tmp_path).returncode == 0
        running.post(cut_short("second"))
        hook.status = 200
        wait_for(lambda: any("truncated" in each["text"] for each in hook.messages))
        assert not any("improvised" in each["text"] for each in hook.messages)
        assert cli("mute", known["fingerprint"], "--undo", cwd=tmp_path).returncode == 0
        running.post(otlp.traces(*otlp.improvising_run("third")))
    assert "New problem: improvised (error) in shop" in hook.messages[-1]["text"]
    show = hook.messages[-1]["blocks"][3]["text"]["text"]
    assert cli_json(*shlex.split(show)[1:], cwd=tmp_path)["id"] == otlp.trace_id("third").hex()
    assert TOKEN not in running.log
