"""Builds the `Recording` of a stored run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from msgspec.structs import replace

from capybara_collector.analysis.answers import answer_in
from capybara_collector.analysis.calls.counting import Call
from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.debugger.provider_replies import Embedding, embeddings_in, native_reply
from capybara_collector.debugger.recording import (
    PREVIEW,
    SAID_BY_MODEL,
    Failure,
    Part,
    RecordedCall,
    RecordedRun,
    Recording,
    ToolUse,
)
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.jsontext import structure
from capybara_collector.pipeline.model import Message, recent
from capybara_collector.store.queries.stored_run import StoredRun

_RETURN_STYLES = ("text", "promise")
_SDK_SCOPE = "capybara"
_NAMED_ERROR = re.compile(r"(\w*(?:Error|Exception)): (.*)", re.DOTALL)
_HOSTED_ID = re.compile(r"(srvtoolu|mcptoolu|ws|fs|ci|ig|mcp)_")
_CLOUDS = {"azure": re.compile(r"\baz(ure|\.ai)"), "gemini": re.compile("gemini|gemma|google|gcp|vertex")}
_Results = dict[tuple[str, ...], list[Message]]


def record(stored: StoredRun, trace: str) -> Recording:
    """Build the recording of a stored run. Raises CapybaraError if it has no calls, or its content was dropped."""
    stored.load_all()
    command, cwd = _origin(stored)
    failed = any(root.failed for root in stored.run.tree.roots)
    if not (stored.run.llm_calls or stored.run.tool_calls):
        raise CapybaraError("this run has no model or tool calls to replay or export")
    tools, runs = tool_uses(stored), [RecordedRun(trace, stored.question() or "")]
    return Recording(trace, list(_turns(stored, tools)), tools, command, cwd, failed, runs, embeddings_of(stored))


def embeddings_of(stored: StoredRun) -> list[Embedding]:
    steps = (step for step in stored.run.tree.top_down if step.kind == "other")
    spans = [step.span for step in steps if step.model or "embed" in step.name.lower()]
    return [each for span in spans for each in embeddings_in(stored.details(span).attributes)]


def tool_uses(stored: StoredRun) -> list[ToolUse]:
    results_read = cache(partial(_results_read, stored))
    uses = [_tool_use(stored, call, _model_saw(stored, call, results_read)) for call in stored.run.tool_calls]
    # An edit may put a result in the place of a failure, which does not show whether the tool returns text.
    texts = {use.tool for use in uses if "text" in use.manners}
    texts -= {use.tool for use in uses if not use.failure and "text" not in use.manners}
    for use in uses:
        if use.tool in texts and "text" not in use.manners:
            use.manners.append("text")
        use.context = use.is_history
    return uses


def final_answer(stored: StoredRun) -> str:
    span = stored.run.answer_span
    return "\n".join(part.text for part in _parts(answer_in(stored.outputs(span) if span else [])))


def _parts(messages: Iterable[Message]) -> list[Part]:
    parts = []
    for message in messages:
        if message.body.text is None:
            raise CapybaraError(
                "this run's content was dropped (-no-content, or `content: drop`), so its messages and tool results "
                "are gone. Record it again with content kept."
            )
        parts.append(Part(message.role, message.body.text, message.call_id, message.name))
    return parts


def _turns(stored: StoredRun, tools: list[ToolUse]) -> Iterator[RecordedCall]:
    calls, by_id = stored.run.llm_calls, stored.run.tree.by_id
    asked = [_asked(stored, call) for call in calls]
    in_tools: set[str] = set()
    for step in stored.run.tree.top_down:
        if step.parent in in_tools or (step.parent in by_id and by_id[step.parent].kind == "tool"):
            in_tools.add(step.span)
    unasked: dict[str, list[ToolUse]] = defaultdict(list)
    for use in reversed(tools):
        unasked[use.tool].append(use)
    for position, call in enumerate(calls):
        step, said = call.step, _parts(stored.outputs(call.content_span))
        failure = _failure(stored, call.spans, "") if step.failed and not said else None
        if not (said or failure) and position + 1 < len(calls):  # The next request repeats what was not recorded.
            said = [part for part in recent(asked[position + 1]) if part.role in SAID_BY_MODEL]
            said = [each for part in said for each in _without_previews(part, step.span, unasked)]
        details = [stored.details(span).attributes for span in call.spans]
        address = " ".join(str(each.get(key, "")) for each in details for key in ("server.address", "llm.provider"))
        names = f"{step.provider} {step.model} {step.name} {address}".lower()
        yield RecordedCall(
            step.span,
            step.model,
            asked[position],
            _reply(said),
            step.finish,
            failure,
            step.span in in_tools,
            native=native_reply(details),
            cloud=next((cloud for cloud, pattern in _CLOUDS.items() if pattern.search(names)), ""),
        )


def _without_previews(part: Part, turn: str, unasked: dict[str, list[ToolUse]]) -> Iterator[Part]:
    """Replace each preview of a tool call with the next recorded call of that tool."""
    names = [name for name in PREVIEW.findall(part.text) if unasked.get(name)] if part.role == "assistant" else []
    if not names:
        yield part
    elif text := PREVIEW.sub("", part.text).strip():
        yield replace(part, text=text)
    for use in (unasked[name].pop() for name in names if unasked[name]):
        use.turn = turn
        yield Part("call", "".join(use.arguments[:1]), use.call_id, use.tool)


def _reply(said: list[Part]) -> list[Part]:
    calls = {part.call_id for part in said if part.role == "call"}
    # A call that comes with its result was run by the provider.
    hosted = {part.call_id for part in said if part.role == "result"} | set(filter(_HOSTED_ID.match, calls))
    reply = []
    for part in said:
        if part.role in ("call", "result"):
            reply.append(replace(part, hosted=part.call_id in hosted))
        elif part.role in SAID_BY_MODEL:
            reply.append(part)
        elif part.role == "output" and not calls:  # or else it repeats the arguments of an answering tool
            reply.append(Part("assistant", part.text))
    return reply


def _asked(stored: StoredRun, call: Call) -> list[Part]:
    inputs = next(filter(None, map(stored.inputs, (call.content_span, *call.spans))), [])
    return _parts(message for message in inputs if message.role not in ("tools", "media"))


def _tool_use(stored: StoredRun, call: ToolCall, told: str | None) -> ToolUse:
    by_id = stored.run.tree.by_id
    # The SDK's span first: it is the one that will ask.
    spans = sorted(call.call.spans if call.call else (), key=lambda span: by_id[span].scope != _SDK_SCOPE)
    own = [part for span in spans for part in _parts([*stored.inputs(span), *stored.outputs(span)])]
    request = _parts(filter(None, [stored.arguments(call)]))
    arguments = [part.text for part in (*request, *own) if part.role == "call"]
    output = next((part.text for part in own if part.role == "result"), None)
    traced = bool(spans) and by_id[spans[0]].scope == _SDK_SCOPE
    noted = stored.details(spans[0]).attributes if traced else {}
    steps = [by_id[span] for span in spans] or [call.step]
    return ToolUse(
        call.tool,
        list(dict.fromkeys(name for step in steps for name in (step.own_id, step.span) if name)),
        list(dict.fromkeys(arguments)),
        output,
        told,
        _failure(stored, spans, output or told or "") if call.failed else None,
        call.call_id,
        call.asked_by.step.span if call.asked_by else "",
        traced,
        [each for each in _RETURN_STYLES if noted.get(f"capybara.{each}")],
        follows_a_turn=bool(call.call) and any(first.step.start < call.time for first in stored.run.llm_calls[:1]),
    )


def _results_read(stored: StoredRun, span: str) -> _Results:
    """The results that were new to a turn: by call id, and by call id and tool."""
    results: _Results = defaultdict(list)
    for message in stored.recent_inputs(span):
        if message.role == "result":
            results[message.call_id,].append(message)
            results[message.call_id, message.name].append(message)
    return results


def _model_saw(stored: StoredRun, call: ToolCall, results_read: Callable[[str], _Results]) -> str | None:
    if call.call and call.read_by:
        read = results_read(call.read_by.content_span)
        found = read[call.call_id,] if len(read[call.call_id,]) == 1 else read[call.call_id, call.tool]
    else:
        found = list(filter(None, [stored.result(call)]))
    return _parts(found)[0].text if len(found) == 1 else None


def _failure(stored: StoredRun, spans: Iterable[str], worded: str) -> Failure:
    """Read a failure from a span's exception event, or else its status, or else `worded`, the text the model saw."""
    kind = status = ""
    for rest in map(stored.details, spans):
        for event in rest.events:
            if (message := event.attributes.get("exception.message")) is not None:
                return Failure(str(event.attributes.get("exception.type") or "Error").rpartition(".")[2], str(message))
        kind, status = kind or str(rest.attributes.get("error.type") or ""), status or rest.status_message
    named = _NAMED_ERROR.fullmatch(status or worded)
    return Failure(kind.rpartition(".")[2] or (named[1] if named else "Error"), named[2] if named else status or worded)


def _origin(stored: StoredRun) -> tuple[list[str], str]:
    for root in stored.run.tree.roots:
        attributes = stored.details(root.span).attributes
        words = attributes.get("capybara.entrypoint")
        words = structure(words) if isinstance(words, str) else words
        if isinstance(words, list) and words and all(isinstance(word, str) and "\0" not in word for word in words):
            return words, str(attributes.get("capybara.cwd") or "")
    return [], ""
