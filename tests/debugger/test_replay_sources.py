"""Whichever library recorded a run, the real clients can be taken through it again, on every API."""

import asyncio
import json
import re
from urllib.request import urlopen

import pytest

from capybara_collector.cli.agent.replay import read_messages
from capybara_collector.debugger.golden import check_run, golden_of
from capybara_collector.debugger.recorder import record
from capybara_collector.debugger.replay.endpoint import serving
from capybara_collector.debugger.replay.player import Mode, Player
from capybara_collector.store.reader import read_store
from tests.support.agent_loops import WAYS
from tests.support.captures import captures
from tests.support.harness import pass_through


def trace_of(capture):
    traces = next(each for each in capture.requests() if hasattr(each, "resource_spans"))
    return traces.resource_spans[0].scope_spans[0].spans[0].trace_id.hex()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    requests = [request for capture in captures() for request in capture.requests()]
    pass_through(folder, requests, {"normalise": {}, "redact": {}}, {"sqlite": {"path": str(folder / "all.db")}})
    with read_store(folder / "all.db") as reader:
        yield reader


def through_the_sdk(env, secrets):
    """Tools as a program with the SDK has them, but worded, spelled and unmasked as they were not recorded."""

    def call(tool, arguments):
        with urlopen(
            f"{env['CAPYBARA_REPLAY_URL']}/tool", json.dumps({"tool": tool, "arguments": arguments}).encode()
        ) as r:
            verdict = json.load(r)
        if verdict["action"] == "raise":
            return f"{tool} raised {verdict['type']}({verdict['message']})"
        output = re.sub(r"\[REDACTED:\w+\]", lambda _: secrets[0], verdict["output"])
        return json.dumps(json.loads(output), indent=1, sort_keys=True) if output.startswith("{") else output

    return call


@pytest.mark.slow
@pytest.mark.parametrize(("number", "capture"), list(enumerate(captures())), ids=[each.name for each in captures()])
def test_an_unedited_replay_gives_the_recorded_answer(number, capture, store):
    row = store.resolve(trace_of(capture))
    recording = record(store.load(row.key), row.trace)
    system, question = (
        "\n".join(part.text for part in recording.turns[0].asked if part.role == role) for role in ("system", "user")
    )
    player, converse = Player(recording, Mode()), list(WAYS.values())[number % len(WAYS)]

    async def replay():
        async with serving(player, read_messages, {}) as env:
            wrapped = json.dumps({"tools": capture.truth["tool_calls"]}).encode()  # as an SDK announces them
            (await asyncio.to_thread(urlopen, f"{env['CAPYBARA_REPLAY_URL']}/hello", wrapped)).close()
            return await asyncio.to_thread(
                converse, env, system, question, through_the_sdk(env, capture.truth["secrets"])
            )

    assert asyncio.run(replay()) == capture.truth["final_answer"]
    assert (player.stop, player.waiting, player.live_turns) == (None, [], 0)
    assert sorted(use.tool for use in player.served) == sorted(capture.truth["tool_calls"])
    assert sorted(use.tool for use in player.served if use.failure) == sorted(capture.truth["failed_tools"])
    assert check_run(golden_of(store, row), store, row) == []
