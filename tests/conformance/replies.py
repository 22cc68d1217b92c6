"""Writes a reply in each provider's API, whole or as a stream of events."""

import json
from typing import NamedTuple
from uuid import uuid4

from tests.conformance.scenarios import Bill


class Reply(NamedTuple):
    bill: Bill
    text: str
    calls: dict  # arguments by tool
    searched: bool  # the provider ran a web search first


def _id(prefix):
    return prefix + uuid4().hex[:24]


def chat(reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {"id": _id("call_"), "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments in reply.calls.items()
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if reply.calls else "stop"}
    head = {"id": _id("chatcmpl-"), "object": "chat.completion", "created": 1, "model": reply.bill.model}
    return head | {"choices": [choice], "usage": reply.bill.usage} | reply.bill.reply


def chat_events(whole):
    head, [choice] = whole | {"object": "chat.completion.chunk", "usage": None}, whole["choices"]
    message = dict(choice["message"])
    calls = [{"tool_calls": [call | {"index": index}]} for index, call in enumerate(message.pop("tool_calls", ()))]
    for delta in (message, *calls):
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield head | {"choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def responses(reply):
    output = []
    if reply.searched:
        output.append({"type": "web_search_call", "id": _id("ws_"), "action": {"type": "search", "query": "refunds"}})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "id": _id("msg_"), "role": "assistant", "content": content})
    for name, arguments in reply.calls.items():
        ids = {"id": _id("fc_"), "call_id": _id("call_")}
        output.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments)} | ids)
    head = {"id": _id("resp_"), "object": "response", "created_at": 1, "model": reply.bill.model, "status": "completed"}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return head | {"output": [item | {"status": "completed"} for item in output], "usage": reply.bill.usage}


def responses_events(whole):
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            [part], at = item["content"], at | {"content_index": 0}
            events.append(("output_item.added", at | {"item": item | {"content": []}}))
            events.append(("content_part.added", at | {"part": part | {"text": ""}}))
            events.append(("output_text.delta", at | {"delta": part["text"], "logprobs": []}))
        else:
            events.append(("output_item.added", at | {"item": item | {"arguments": ""}}))
            events.append(("function_call_arguments.delta", at | {"delta": item.get("arguments", "")}))
        events.append(("output_item.done", at | {"item": item}))
    for number, (kind, fields) in enumerate([*events, ("completed", {"response": whole})]):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def messages(reply):
    content = []
    if reply.searched:
        call_id = _id("srvtoolu_")
        found = {"type": "web_search_result", "title": "Refunds", "url": "https://example.com", "encrypted_content": ""}
        content.append({"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": "refunds"}})
        content.append({"type": "web_search_tool_result", "tool_use_id": call_id, "content": [found]})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    content += [{"type": "tool_use", "id": _id("toolu_"), "name": n, "input": a} for n, a in reply.calls.items()]
    head = {"id": _id("msg_"), "type": "message", "role": "assistant", "model": reply.bill.model, "stop_sequence": None}
    stop = "tool_use" if reply.calls else "end_turn"
    return head | {"content": content, "stop_reason": stop, "usage": reply.bill.usage}


def messages_events(whole):
    usage = whole["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": usage}}
    for index, block in enumerate(whole["content"]):
        opened, delta = block, None
        if "text" in block:
            opened, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        elif "input" in block:
            opened = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": opened}
        if delta:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def gemini(reply):
    parts = [{"functionCall": {"name": n, "args": a}} for n, a in reply.calls.items()] or [{"text": reply.text}]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}
    head = {"modelVersion": reply.bill.model, "responseId": _id("")}
    return head | {"candidates": [candidate], "usageMetadata": reply.bill.usage}


def bedrock(reply):
    calls = [{"toolUse": {"toolUseId": _id("tooluse_"), "name": n, "input": a}} for n, a in reply.calls.items()]
    message = {"role": "assistant", "content": calls or [{"text": reply.text}]}
    stop = "tool_use" if calls else "end_turn"
    return {"output": {"message": message}, "stopReason": stop, "usage": reply.bill.usage, "metrics": {"latencyMs": 1}}


# By API: the function that writes a reply, and the one that splits it into events.
WRITERS = {
    "chat": (chat, chat_events),
    "responses": (responses, responses_events),
    "messages": (messages, messages_events),
    "gemini": (gemini, lambda whole: [whole]),
    "bedrock": (bedrock, None),
}
