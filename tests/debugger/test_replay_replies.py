"""Replayed replies keep their kind, whichever library recorded them; and what counts as fresh, or as only reading."""

import json
import uuid
from datetime import datetime
from urllib.request import Request, urlopen

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.debugger.recording import Part, RecordedCall, Recording
from capybara_collector.debugger.replay.fresh_values import same_prompt
from capybara_collector.debugger.replay.player import Mode, Player
from capybara_collector.debugger.replay.tool_safety import only_reads
from capybara_collector.debugger.sessions import record_run
from capybara_collector.store.reader import read_store
from tests.debugger.test_replay import against
from tests.support.process import cli

QUESTION = [{"role": "user", "content": "Fix it."}]
DONE = {"status": "completed"}
PATCH = {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b"}
ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "First search."}]},
    {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "fix"}} | DONE,
    {"type": "custom_tool_call", "id": "ctc_1", "call_id": "c1", "name": "run_sql", "input": "SELECT 1"} | DONE,
    {"type": "apply_patch_call", "id": "apc_1", "call_id": "c2", "operation": PATCH} | DONE,
    {"type": "function_call", "id": "fc_1", "call_id": "c3", "name": "get", "namespace": "crm", "arguments": "{}"}
    | DONE,
]
TOOLS = [
    *({"type": "web_search"}, {"type": "custom", "name": "run_sql"}, {"type": "apply_patch"}),
    {"type": "namespace", "name": "crm", "description": "", "tools": [{"type": "function", "name": "get"}]},
]
RAN = {"type": "bash_code_execution_result", "stdout": "2", "stderr": "", "return_code": 0, "content": []}
BLOCKS = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "bash_code_execution", "input": {"command": "expr 1 + 1"}},
    {"type": "bash_code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": RAN},
]


def player_of(folder, message, whole, **attributes):
    """A player of one model call, recorded as messages and perhaps also as the provider's whole reply."""
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(QUESTION)} | attributes
    attributes |= {"gen_ai.output.messages": json.dumps(message)} | ({"raw": json.dumps(whole)} if whole else {})
    (folder / "run.jsonl").write_text(json.dumps({"run": "r", "span": "s", "kind": "llm", "attrs": attributes}))
    assert cli("import", "run.jsonl", cwd=folder).returncode == 0
    with read_store(folder / "capybara.db") as store:
        return Player(record_run(store, store.resolve("r")), Mode(run_tools=True))


def without_ids(items):
    return [{key: value for key, value in each.to_dict().items() if key != "id"} for each in items]


@pytest.mark.parametrize("whole", [None, {"object": "response", "output": ITEMS}])
def test_openais_items_keep_their_kind(whole, tmp_path):
    def ask(env):
        api = openai.OpenAI(base_url=env["OPENAI_BASE_URL"], api_key="any").responses
        with api.stream(model="m", input=QUESTION, tools=TOOLS) as stream:
            return list(stream)

    events = against(player_of(tmp_path, ITEMS, whole), ask)
    items = [event.item for event in events if event.type == "response.output_item.done"]
    assert without_ids(items) == [{key: value for key, value in each.items() if key != "id"} for each in ITEMS]
    deltas = {event.type: event.delta for event in events if event.type.endswith(".delta")}
    assert deltas["response.reasoning_summary_text.delta"] == "First search."
    assert deltas["response.custom_tool_call_input.delta"] == "SELECT 1"


@pytest.mark.parametrize("whole", [None, {"role": "assistant", "content": BLOCKS, "stop_reason": "pause_turn"}])
def test_anthropics_own_tools_and_pauses_keep_their_kind(whole, tmp_path):
    def ask(env):
        api = anthropic.Anthropic(base_url=env["ANTHROPIC_BASE_URL"], api_key="any").messages
        with api.stream(model="m", max_tokens=9, messages=QUESTION) as stream:
            return stream.get_final_message()

    finish = {"gen_ai.response.finish_reasons": "pause_turn"}
    reply = against(player_of(tmp_path, [{"role": "assistant", "content": BLOCKS}], whole, **finish), ask)
    assert ([block.to_dict() for block in reply.content], reply.stop_reason) == (BLOCKS, "pause_turn")


def test_turns_that_were_not_stored_are_served_from_the_history(tmp_path):
    history = [*QUESTION, {"role": "assistant", "content": "Which?"}, {"role": "user", "content": "a.py"}]
    recorded = {"gen_ai.input.messages": json.dumps(history)}
    player = player_of(tmp_path, [{"role": "assistant", "content": "Fixed."}], None, **recorded)
    parts = [Part(each["role"], each["content"]) for each in history]
    assert [player.turn_for(request).reply[0].text for request in (parts[:1], parts)] == ["Which?", "Fixed."]


def test_geminis_api_is_served():
    reply = [Part("call", '{"id":1}', "c1", "get_order")]
    turn = RecordedCall("t", "gemini-3-pro", [Part("system", "Help."), Part("user", "Hi")], reply, cloud="gemini")

    def ask(env):
        body = {"systemInstruction": {"parts": [{"text": "Help."}]}, "contents": [{"parts": [{"text": "Hi"}]}]}
        url = f"{env['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse"
        with urlopen(Request(url, json.dumps(body).encode())) as response:
            return json.loads(response.read().removeprefix(b"data: "))

    [candidate] = against(Player(Recording("trace", [turn], []), Mode()), ask)["candidates"]
    assert candidate["content"]["parts"] == [{"functionCall": {"id": "c1", "name": "get_order", "args": {"id": 1}}}]


def test_mastras_previews_match_the_calls_that_they_stand_for():
    question, call = Part("user", "Hi"), Part("call", "{}", "c1", "get_order")
    previews = [Part("assistant", "[tool: get_order]"), Part("result", "[tool-result: get_order]")]
    turn = RecordedCall("t", "m", [question, *previews], [Part("assistant", "Shipped.")])
    assert Player(Recording("trace", [turn], []), Mode()).turn_for([question, call, Part("result", "ok", "c1")])


FORMATS = [
    "%Y-%m-%d",
    "%A, %B %d, %Y",
    "%d/%m/%Y %H:%M",
    "%a %d %b %Y",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%I:%M %p",
    "%c",
    "%A",
]


@given(st.datetimes(datetime(2020, 1, 1), datetime(2026, 1, 1)), st.sampled_from(FORMATS), st.uuids(version=4))
def test_a_prompt_may_hold_the_present_and_a_fresh_id(then, layout, id):
    def prompt(moment, id):
        return f"Help Acme's customers ({moment:{layout}}). Request req_{id.hex}, trace {id}."

    assert same_prompt(prompt(then, id), prompt(datetime.now(), uuid.uuid5(id, "fresh")))


@pytest.mark.parametrize(
    ("recorded", "now"),
    [
        ("Refund order A-2002.", "Refund order A-2003."),
        ("Refund ORDER-2024-000123456.", "Refund ORDER-2024-000987123."),
        ("Book a flight on 2024-03-01.", "Book a flight on 2024-03-09."),
        ("Today is 2024-03-01. Be brief.", "Today is 2024-03-09. Be thorough."),
        ("Pay 1250000 now.", "Pay 9871234 now."),
    ],
)
def test_other_changes_to_a_prompt_count(recorded, now):
    assert not same_prompt(recorded, now)


def test_only_tools_that_plainly_read_are_left_to_run():
    reads = "get_order getRefundPolicy web_search mcp__github__list_issues github_get_issue order_lookup check_stock"
    others = "issue_refund refund price get_or_create_user check_out checkout query_sql open_ticket bash save_search"
    assert [name for name in f"{reads} {others}".split() if only_reads(name)] == reads.split()
    assert not only_reads("fetch", ['{"url": "/orders/1", "method": "DELETE"}'])
