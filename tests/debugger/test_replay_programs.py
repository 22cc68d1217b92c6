"""`replay` of programs as people write them: with tools that act, several turns, fresh prompts and other clients."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.conformance.replies import Reply, chat
from tests.conformance.scenarios import AGENT_BILLS
from tests.support import shop
from tests.support.process import ROOT, cli, cli_json

pytestmark = pytest.mark.slow

AGENT = ["--", sys.executable, str(ROOT / "tests/support/agents/support_desk.py")]


class Model(BaseHTTPRequestHandler):
    """Refunds the order that the user names, and then says so."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.heard.append((self.path, str(self.headers)))
        if "input" in request:
            reply = {"object": "list", "data": [{"index": 0, "embedding": [0.5, -0.25]}], "model": request["model"]}
        elif (last := request["messages"][-1])["role"] == "user":
            reply = chat(Reply(AGENT_BILLS["chat"], "", {"issue_refund": {"order": last["content"]}}, False))
        else:
            reply = chat(Reply(AGENT_BILLS["chat"], f"Done: {last['content']}", {}, False))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Desk:
    def __init__(self, folder, server):
        self.folder, self.heard, self.url = folder, server.heard, f"http://127.0.0.1:{server.server_port}"
        self.live = {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": shop.KEY}

    def __call__(self, *words, questions="A-1", **env):
        return cli(*words, cwd=self.folder, env=shop.NO_MODEL | shop.WITH_SDK | {"QUESTIONS": questions} | env)

    def record(self, *behaviour, questions="A-1", **env):
        done = self("exec", *AGENT, *behaviour, questions=questions, **(env or self.live))
        assert done.returncode == 0, done.stderr
        (self.folder / "refunds").unlink()
        self.heard.clear()

    @property
    def refunded(self):
        return (self.folder / "refunds").exists()


@pytest.fixture
def desk(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.heard = []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield Desk(tmp_path, server)
        server.shutdown()


def test_a_refund_is_issued_again_only_if_asked_for(desk):
    desk.record()
    [original] = (run["id"] for run in cli_json("runs", cwd=desk.folder))
    for words, env in ((), {}), (("--live-model",), desk.live), ((), {"URL_IN_CODE": f"{desk.url}/v1"}):
        done = desk("replay", original, *words, *AGENT, **env)
        assert (done.returncode, desk.refunded) == (2, False), done.stdout + done.stderr
        assert "issue_refund would run for real" in done.stdout
        assert "Left to run" not in done.stdout
    assert len(desk.heard) == 1
    wrapped_since = desk("replay", original, *AGENT, "traced")
    assert (wrapped_since.returncode, desk.refunded) == (0, False), wrapped_since.stdout
    assert (desk("replay", original, "--run-tools", *AGENT).returncode, desk.refunded) == (0, True)


@pytest.mark.parametrize("behaviour", ["session", "unnamed", "bare"])
def test_a_later_turn_is_replayed_after_the_earlier_ones(desk, behaviour):
    desk.record("traced", behaviour, questions="A-1|A-2")
    last = next(run["id"] for run in cli_json("runs", cwd=desk.folder))
    done = desk("replay", last, "--json", *AGENT, "traced", behaviour, questions="A-1|A-2")
    assert (done.returncode, desk.refunded) == (0, False), done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert (result["final_answer"], result["recorded_turns"], len(result["traces"])) == ("Done: Refunded A-2.", 4, 1)


def test_a_session_is_replayed_whole(desk):
    desk.record("traced", "session", questions="A-1|A-2")
    done = desk("replay", "chat-7", *AGENT, "traced", "session", questions="A-1|A-2")
    assert (done.returncode, done.stdout.count("Stored as")) == (0, 2), done.stdout
    assert "after 2 of the recording's 4" in desk("replay", "chat-7", *AGENT, "traced", "session").stdout
    assert desk("replay", "chat-7", *AGENT, "traced", questions="A-1|A-3").returncode == 1


def test_a_later_turns_case_is_judged_on_that_turn_alone(desk):
    desk.record("traced", "session", questions="A-1|A-2")
    agent = [*AGENT, "traced", "session"]
    for folder, rejected, status in ("earlier", "A-1", 0), ("later", "A-2", 1):
        assert desk("export", "latest", "--reject", rejected, "-o", folder, *agent).returncode == 0
        [case] = desk.folder.glob(f"{folder}/case_*.json")
        done = desk("check", str(case), *agent, questions="A-1|A-2")
        assert (done.returncode, desk.refunded) == (status, False), done.stdout + done.stderr


def test_azure_and_embeddings_are_served_with_no_key_and_go_live_with_one(desk):
    azure = {"AZURE_OPENAI_ENDPOINT": desk.url, "AZURE_OPENAI_API_KEY": shop.KEY}
    desk.record("traced", "azure", "embeds", **azure)
    done = desk("replay", "latest", *AGENT, "traced", "azure", "embeds")
    assert (done.returncode, desk.heard) == (0, []), done.stdout + done.stderr
    assert "[0.5, -0.25]" in done.stdout
    assert desk("replay", "latest", "--live-model", *AGENT, "traced", "azure", "embeds", **azure).returncode == 0
    assert {path for path, _ in desk.heard} == {"/openai/deployments/gpt-5/chat/completions?api-version=2024-10-21"}
    assert all(shop.KEY in headers and "replay" not in headers for _, headers in desk.heard)


def test_a_base_url_in_code_is_served_and_is_where_live_calls_go(desk):
    desk.record("traced")
    in_code = {"URL_IN_CODE": f"{desk.url}/own/v1", "OPENAI_API_KEY": shop.KEY}
    assert (desk("replay", "latest", *AGENT, "traced", **in_code).returncode, desk.heard) == (0, [])
    assert desk("replay", "latest", "--live-model", *AGENT, "traced", **in_code).returncode == 0
    assert {path for path, _ in desk.heard} == {"/own/v1/chat/completions"}
