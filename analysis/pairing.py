"""Ties each tool call to the turn that asked for it and the turn that read its result.

A tool span, the request in a model's output and the result in a later input each tell part of one call, and
any of them may be missing. Where there is no span, the messages stand in for it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict, deque

from msgspec import Struct

from ..pipeline.model import Cue, Step
from .counting import Call, same_tool

# A signal that `normalise` gives a result which is worded as frameworks word an exception for the model.
READS_AS_RAISED = "raised"


class ToolCall(Struct, gc=False):
    tool: str
    time: int
    call_id: str = ""
    call: Call | None = None  # None for a stand-in
    arguments: Cue | None = None
    result: Cue | None = None  # what the tool returned, or failing that what the model was told
    asked_by: Call | None = None
    read_by: Call | None = None

    @property
    def step(self) -> Step:
        """The span that shows this call: its own, or for a stand-in the turn that holds its result."""
        holder = self.call or self.read_by or self.asked_by
        assert holder
        return holder.step

    @property
    def failed(self) -> bool:
        """Whether the trace marks it failed. Only where no span could say so does the result's wording count."""
        if self.result and (self.result.failed or (not self.call and READS_AS_RAISED in self.result.signals)):
            return True
        return bool(self.call and self.call.step.failed)


def pair_tool_calls(turns: list[Call], traced: list[Call]) -> list[ToolCall]:
    """Every tool call of the run, in time order. Both arguments are in time order."""
    requests = _requests(turns)
    by_id: dict[str, deque[ToolCall]] = defaultdict(deque)
    by_name: dict[str, list[ToolCall]] = defaultdict(list)
    calls: list[ToolCall] = []
    waiting = deque(requests)
    for call in traced:
        step = call.step
        while waiting and (not (asker := waiting[0].asked_by) or asker.step.start <= step.start):
            request = waiting.popleft()
            by_id[request.call_id].append(request)
            by_name[request.tool].append(request)
        paired = _claim_by_id(by_id, step) or _claim_by_name(by_name, step)
        if paired is None:
            paired = ToolCall(step.tool, step.start, step.call_id)
            calls.append(paired)
        paired.call, paired.time, paired.tool = call, step.start, step.tool or paired.tool
        paired.arguments = paired.arguments or _first(step.inputs, "call")
        paired.result = _first(step.outputs, "result") or paired.result

    # A request that was neither run nor answered is no call: the run ended first, or it only carried output.
    calls += [request for request in requests if request.call or request.result]
    calls.sort(key=lambda each: each.time)
    _find_readers(calls, turns)
    return calls


def _first(cues: list[Cue], role: str) -> Cue | None:
    for cue in cues:
        if cue.role == role:
            return cue
    return None


def _requests(turns: list[Call]) -> list[ToolCall]:
    """What the model asked for, each with the result that a later turn was given."""
    requests: list[ToolCall] = []
    unanswered: dict[str, deque[ToolCall]] = defaultdict(deque)
    previous: Call | None = None
    for turn in turns:
        if not (previous and _first(previous.step.outputs, "call")):
            # The turn that asked is in another trace, or recorded no reply: this one's input tells of the request.
            for cue in turn.step.inputs:
                if cue.role == "call" and cue.call_id and cue.call_id not in unanswered:
                    requests.append(ToolCall(cue.name, turn.step.start, cue.call_id, None, cue, None, previous))
                    unanswered[cue.call_id].append(requests[-1])
        previous = turn
        for cue in turn.step.inputs:
            if cue.role == "result" and (request := _answered(unanswered, cue)):
                request.result, request.read_by = cue, turn
        for cue in turn.step.outputs:
            if cue.role == "call":
                request = ToolCall(cue.name, turn.step.end, cue.call_id, None, cue, None, turn)
                requests.append(request)
                same = unanswered[cue.call_id]
                if same and same[-1].asked_by is not turn:
                    same.clear()  # some servers number the calls of every turn from zero
                same.append(request)
            elif cue.role == "result" and (request := _answered(unanswered, cue)):
                request.result, request.read_by = cue, turn  # the provider ran the tool itself
    return requests


def _answered(unanswered: dict[str, deque[ToolCall]], result: Cue) -> ToolCall | None:
    same = unanswered.get(result.call_id) or unanswered.get("")
    if not same:
        return None
    position = next((n for n, each in enumerate(same) if each.tool == result.name), 0) if result.name else 0
    request = same[position]
    del same[position]
    return request


def _claim_by_id(by_id: dict[str, deque[ToolCall]], step: Step) -> ToolCall | None:
    same = by_id.get(step.call_id) if step.call_id else None
    while same:
        if (request := same.popleft()).call is None:
            return request
    return None


def _claim_by_name(by_name: dict[str, list[ToolCall]], step: Step) -> ToolCall | None:
    """Of the latest turn that asked for this tool, the first free request; the one with these arguments if any."""
    name = step.tool
    if name not in by_name:
        name = next((known for known in by_name if not known or same_tool(known, name)), name)
    asked = by_name.get(name)
    if not asked:
        return None
    latest = asked[-1].asked_by
    asked[:] = [request for request in asked if request.asked_by is latest and request.call is None]
    if len(asked) > 1 and (own := _first(step.inputs, "call")):
        for request in asked:
            if request.arguments and request.arguments.signals == own.signals:
                return request
    return asked[0] if asked else None


def _find_readers(calls: list[ToolCall], turns: list[Call]) -> None:
    """Where no message shows who read a result, it was the same agent's next turn."""
    unread = [call for call in calls if call.read_by is None and call.call]
    if not unread:
        return
    by_owner = defaultdict(list)
    for turn in turns:
        by_owner[turn.owner].append(turn)
    for call in unread:
        assert call.call
        step = call.call.step
        own_turns = by_owner.get(call.call.owner) or turns
        position = bisect_left(own_turns, step.end, key=lambda turn: turn.step.start)
        call.read_by = own_turns[position] if position < len(own_turns) else None
