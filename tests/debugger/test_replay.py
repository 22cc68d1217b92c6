"""The replay endpoint, through the real clients: what it serves, what it refuses, and what it lets go live."""

import asyncio
import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.cli.agent.replay import read_messages
from capybara_collector.debugger.equivalence import same_text
from capybara_collector.debugger.recording import Failure, Part, RecordedCall, Recording, ToolUse
from capybara_collector.debugger.replay.endpoint import serving
from capybara_collector.debugger.replay.player import Edit, Mode, Player, StoppedError
from tests.support import shop
from tests.support.agent_loops import REFUSED, WAYS

SYSTEM, QUESTION = Part("system", "You quote prices."), Part("user", "How much?")
CALL, ERROR = Part("call", '{"sku":"KETTLE-2"}', "c1", "lookup_price"), Part("result", "Error: timed out", "c1")
every_way = pytest.mark.parametrize("way", WAYS)


def recording(call=CALL):
    turns = [
        RecordedCall("t1", "m", [SYSTEM, QUESTION], [Part("thinking", "Look it up."), call]),
        RecordedCall("t2", "m", [SYSTEM, QUESTION, call, ERROR], [Part("assistant", "It is $49.99.")]),
    ]
    use = ToolUse(call.name, ["s"], [call.text], None, ERROR.text, Failure("TimeoutError", "timed out"), "c1", "t1")
    return Recording("trace", turns, [use])


def against(player, work, environment=None):
    async def run():
        async with serving(player, read_messages, environment or {}) as env:
            return await asyncio.to_thread(work, env)

    return asyncio.run(run())


def converse(player, way, environment=None, system=SYSTEM.text, tool=lambda *_: ERROR.text):
    return against(player, lambda env: WAYS[way](env, system, QUESTION.text, tool), environment)


@pytest.fixture
def model():
    with shop.model() as both:
        yield both


@every_way
def test_an_unedited_replay_asks_no_model(way, model):
    env, heard = model
    assert converse(Player(recording(), Mode()), way, env) == "It is $49.99."
    assert heard == []


@every_way
def test_a_request_that_differs_stops_it(way, model):
    (env, heard), player = model, Player(recording(), Mode())
    with pytest.raises(REFUSED, match="model call 2 differs"):
        converse(player, way, env, tool=lambda *_: "12.00")
    assert (player.stop.recorded, player.stop.given, heard) == (ERROR.text, "12.00", [])


@every_way
def test_only_what_follows_an_edit_goes_live_and_with_the_users_key(way, model):
    (env, heard), recorded = model, recording()
    player = Player(recorded, Mode(Edit(recorded.tools[0], '{"price": 34.5}')))
    assert converse(player, way, env) == "The kettle costs $34.50."
    [(path, headers, body)] = heard
    assert path.startswith("/v1/")
    assert shop.KEY in headers
    assert QUESTION.text in json.dumps(body)
    assert "replay" not in f"{headers}{body}"


@every_way
def test_a_live_model_reads_the_recorded_results(way, model):
    (env, heard), player = model, Player(recording(), Mode(live_model=True))
    answer = converse(player, way, env, "Never guess.", tool=lambda *_: '{"price": 1.5}')
    assert answer.startswith("Sorry")
    assert (len(heard), player.real_tools) == (2, ["lookup_price"])


@every_way
def test_a_tool_call_that_was_not_recorded_needs_leave(way, model):
    other, ran = recording(Part("call", '{"sku":"TOASTER"}', "c1", "lookup_price")), []

    def tool(name, _):
        ran.append(name)
        return '{"price": 1.5}'

    with pytest.raises(REFUSED, match="--run-tools"):
        converse(Player(other, Mode(live_model=True)), way, model[0], tool=tool)
    assert ran == []
    assert converse(Player(other, Mode(live_model=True, run_tools=True)), way, model[0], tool=tool).endswith("$1.50.")


def test_going_live_with_no_key_says_what_to_set():
    player = Player(recording(), Mode(live_model=True))
    with pytest.raises(REFUSED, match="set ANTHROPIC_API_KEY"):
        converse(player, "messages")
    assert player.stop.is_error


def test_the_program_gets_no_real_key_and_others_get_nothing(model):
    def pry(env):
        assert shop.KEY not in str(env)
        with pytest.raises(HTTPError, match="404"):
            urlopen(env["CAPYBARA_REPLAY_URL"].rpartition("/")[0] + "/tool", b"{}")
        with pytest.raises(HTTPError, match="400"):
            urlopen(env["OPENAI_BASE_URL"] + "/chat/completions", b"not JSON")
        with pytest.raises(HTTPError, match="400"):
            urlopen(env["OPENAI_BASE_URL"] + "/embeddings", b"{}")

    against(player := Player(recording(), Mode()), pry, model[0])
    assert "/embeddings" in player.stop.reason
    assert model[1] == []


def test_a_model_error_is_replayed_too():
    failed = Recording("trace", [RecordedCall("t", "m", [QUESTION], [], failure=Failure("E", "Error code: 429"))], [])
    with pytest.raises(REFUSED) as error:
        converse(Player(failed, Mode()), "chat")
    assert error.value.status_code == 429


@pytest.mark.parametrize("way", ["chat", "messages-stream"])
def test_a_source_may_record_only_each_turns_new_messages(way):
    recorded = recording()
    recorded.turns[1].asked = [ERROR]
    assert converse(Player(recorded, Mode()), way) == "It is $49.99."


def test_a_message_that_was_added_is_a_difference():
    with pytest.raises(StoppedError, match="a user message"):
        Player(recording(), Mode()).turn_for([SYSTEM, Part("user", "Hi"), Part("assistant", "Hello"), QUESTION])


def test_concurrent_turns_are_told_apart_by_what_they_ask():
    turns = [RecordedCall(name, "m", [Part("user", name)], [Part("assistant", name.upper())]) for name in "ab"]
    player = Player(Recording("trace", turns, []), Mode())
    assert [player.turn_for([Part("user", name)]).reply[0].text for name in "ba"] == ["B", "A"]
    with pytest.raises(StoppedError, match="no more"):
        player.turn_for([Part("user", "a")])


def test_a_retry_gets_the_recorded_failure_again_only_once_live():
    live, strict = Player(recording(), Mode(live_model=True)), Player(recording(), Mode())
    assert {live.outcome_of(CALL.name, CALL.text).type for _ in range(3)} == {"TimeoutError"}
    strict.outcome_of(CALL.name, CALL.text)
    with pytest.raises(StoppedError, match="was not run"):
        strict.outcome_of(CALL.name, CALL.text)


@pytest.mark.parametrize(
    ("recorded", "given", "same"),
    [
        ('{"a":1,"b":[true,null]}', "{'b': [True, None], 'a': 1.0}", True),
        ('{"a":1}', '{"a":true}', False),
        ('{"a":1}', '{"b":1}', False),
        ("key [REDACTED:aws_key] works", "key AKIA123 works", True),
        ("key [REDACTED:aws_key] works", "key AKIA123 fails", False),
        ('{"card":0,"ssn":"[REDACTED:key]"}', '{"card":4111111111111111,"ssn":123}', True),
        ('{"count":0}', '{"count":41}', False),
        ("long " * 50 + "…", "long " * 90, True),
        ("Well...", "Well, no", False),
    ],
)
def test_texts_are_compared_by_meaning(recorded, given, same):
    assert same_text(recorded, given) == same


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(1, 2**53) | st.text("aé \"'\\\n😀", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abé"), inner),
    max_leaves=6,
)


@given(VALUES)
def test_the_spelling_of_json_never_matters(value):
    recorded = json.dumps([value], ensure_ascii=False)
    assert same_text(recorded, json.dumps([value], indent=2, sort_keys=True))
    assert not same_text(recorded, json.dumps([value, value]))
