"""Rebuilds the output items of OpenAI's Responses API from messages, using the request's tools to tell their kinds."""

from collections.abc import Iterator, Sequence

from capybara_collector.debugger.provider_replies import Json, objects
from capybara_collector.debugger.recording import Part
from capybara_collector.debugger.replay.api import new_id
from capybara_collector.pipeline.jsontext import structure

# By tool: the field that holds a call's arguments.
_RUN_BY_PROGRAM = {"apply_patch": "operation", "shell": "action", "local_shell": "action", "computer": "action"}
_HOSTED = {"web_search": "action", "file_search": "queries", "code_interpreter": "code", "image_generation": "result"}
_HOSTED_RESULTS = {"file_search": "results", "code_interpreter": "outputs"}


def output_items(reply: Sequence[Part], request: Json) -> Iterator[Json]:
    results = {part.call_id: part.text for part in reply if part.role == "result"}
    for part in reply:
        if part.role == "thinking":
            yield {"type": "reasoning", "id": new_id("rs_"), "summary": [{"type": "summary_text", "text": part.text}]}
        elif part.role == "call":
            item = _hosted(part, results.get(part.call_id, ""), request) if part.hosted else _call(part, request)
            yield {"status": "completed"} | item
        elif part.role != "result":
            yield _message(part.text)


def custom_input(arguments: str) -> str:
    """Return a custom tool's text, which some libraries record as an object's only member."""
    value = structure(arguments)
    is_wrapped = isinstance(value, dict) and len(value) == 1 and value.keys() <= {"input", "__arg1"}
    return str(*value.values()) if is_wrapped else arguments


def _message(text: str) -> Json:
    item = structure(text)
    if isinstance(item, dict) and str(item.get("type")).endswith("_call") and "call_id" in item:
        return item  # an item that was stored as text, since its kind was unknown
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": new_id("msg_"), "status": "completed", "role": "assistant", "content": content}


def _definitions(request: Json) -> Iterator[tuple[Json, str]]:
    """Yield each tool on offer, with its namespace."""
    for tool in objects(request.get("tools")):
        if tool.get("type") == "namespace":
            yield from ((inner, str(tool.get("name"))) for inner in objects(tool.get("tools")))
        else:
            yield tool, ""


def _call(part: Part, request: Json) -> Json:
    ids = {"id": new_id("fc_"), "call_id": part.call_id}
    for tool, namespace in _definitions(request):
        if part.name in (tool.get("name"), f"{namespace}.{tool.get('name')}"):
            named = ids | {"name": tool["name"]} | ({"namespace": namespace} if namespace else {})
            if tool.get("type") == "custom":
                return named | {"type": "custom_tool_call", "input": custom_input(part.text)}
            return named | {"type": "function_call", "arguments": part.text or "{}"}
    kind = part.name.removesuffix("_call").removesuffix("_use_preview")
    if kind in _RUN_BY_PROGRAM and any(str(tool.get("type")).startswith(kind) for tool, _ in _definitions(request)):
        field, value = _RUN_BY_PROGRAM[kind], structure(part.text) or {}
        value = value.get(field, value) if isinstance(value, dict) else value
        return (
            ids | {"type": f"{kind}_call", field: value} | ({"pending_safety_checks": []} if kind == "computer" else {})
        )
    return ids | {"type": "function_call", "name": part.name, "arguments": part.text or "{}"}


def _hosted(part: Part, result: str, request: Json) -> Json:
    kind = part.name.removesuffix("_call").removesuffix("_preview").replace("code_execution", "code_interpreter")
    kind = "web_search" if part.call_id.startswith("ws_") else kind
    if kind not in _HOSTED:
        label = next((tool["server_label"] for tool, _ in _definitions(request) if "server_label" in tool), "")
        call = {"name": part.name, "arguments": part.text, "output": result, "server_label": label}
        return {"type": "mcp_call", "id": part.call_id} | call
    field, value = _HOSTED[kind], structure(part.text) or part.text
    for holder in objects([value, structure(result)]):
        value = holder.get(field, value)
    item = {"type": f"{kind}_call", "id": part.call_id, field: value}
    if kind == "web_search" and not (isinstance(value, dict) and "type" in value):
        item[field] = {"type": "search", "query": ""} | (value if isinstance(value, dict) else {})
    if kind in _HOSTED_RESULTS:
        item[_HOSTED_RESULTS[kind]] = objects(structure(result))
    return item | ({"container_id": new_id("cntr_")} if kind == "code_interpreter" else {})
