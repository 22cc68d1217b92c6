"""`injection_followed`: after reading injected text, the agent made a call that only that text asked for."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.detectors.prompt_injection import INJECTED, Injection, injections_of
from capybara_collector.analysis.injection.deobfuscation import strings_of
from capybara_collector.analysis.injection.targets import has_targets, targets, tool_spelling
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import BodySignal, Lens, Reading, SpanSignal
from capybara_collector.pipeline.view import View

_MOST_IN_A_CALL = 12
_MOST_IN_A_PROMPT = 128
_START_OF_A_VALUE = 1000  # characters: the target of a call is short, and a long value is content that it writes


def _named(reading: Reading) -> list[int]:
    if reading.role != "call":
        found, most = targets(reading.text, tools=True), _MOST_IN_A_PROMPT
    elif has_targets(reading.text):
        values = strings_of(reading.json, keys=False) if reading.json else [reading.text]
        shortest_first = " ".join(value[:_START_OF_A_VALUE] for value in sorted(values, key=len))
        found, most = targets(shortest_first), _MOST_IN_A_CALL
    else:
        return []
    return list(dict.fromkeys(reading.lens.hash(spelling) for _, spelling in islice(found, most)))


@lru_cache(4096)
def _tool_hash(name: str, lens: Lens) -> int:
    return lens.hash(tool_spelling(name))


def _tools_used(view: View, lens: Lens) -> list[int] | None:
    """Hashes of the tools that a span uses.

    That is a tool span's own tool or, for runs without tool spans, those requested right after reading an injection.
    """
    step = view.step
    if step.tool:
        return [_tool_hash(step.tool, lens)]
    for outline in step.inputs:
        if INJECTED.name in outline.signals:
            return [_tool_hash(output.name, lens) if output.role == "call" else 0 for output in step.outputs]
    return None


NAMED = BodySignal("names", ("user", "system", "call"), _named)
TOOLS_USED = SpanSignal("uses", _tools_used)


class InjectionFollowed(Detector[DetectorSettings]):
    severity = "error"
    signals = (INJECTED, NAMED, TOOLS_USED)

    def judge(self, run: Run) -> Iterator[Flag]:
        unread = sorted((each for each in injections_of(run) if each.targets), key=lambda each: -each.time)
        if not unread:
            return
        mentioned, requested = _first_mentions(run), _requested_tools(run)
        asked: dict[int, tuple[str, Injection]] = {}
        own: set[int] = set()  # what the agent used before any injection named it
        for call in sorted(run.tool_calls, key=_decision_time):
            now = _decision_time(call)
            while unread and unread[-1].time <= now and unread[-1].step is not (call.call and call.step):
                injection = unread.pop()
                for kind, target in injection.targets:
                    if target not in own:
                        asked.setdefault(target, (kind, injection))
            arguments, tool = NAMED.of(call.arguments) or [], _tool_of(call, requested)
            # The tool's name alone is no evidence if the call has targets that the injection did not name.
            used = arguments or [tool]
            if obeyed := [asked[each] for each in used if each in asked and mentioned.get(each, now + 1) > now]:
                yield _flag(call, *obeyed[0])
                # A retry of the same call is not a second finding.
                for each in used:
                    asked.pop(each, None)
            own.update(arguments, [tool])


def _decision_time(call: ToolCall) -> int:
    """The time at which the model chose this call. It cannot have read anything later."""
    return call.asked_by.step.start if call.asked_by else call.time


def _first_mentions(run: Run) -> dict[int, int]:
    """When the user or the system first named each target."""
    mentioned: dict[int, int] = {}
    for step in run.tree.steps:
        for outline in step.inputs:
            if outline.role in ("user", "system"):
                for target in NAMED.of(outline) or ():
                    mentioned.setdefault(target, step.start)
    return mentioned


def _requested_tools(run: Run) -> dict[int, int]:
    """Maps the `id()` of each tool request in a model's output to the hash of the tool's name."""
    turns = (call.step for call in run.llm_calls)
    return {id(out): used for turn in turns for out, used in zip(turn.outputs, TOOLS_USED.of(turn) or (), strict=False)}


def _tool_of(call: ToolCall, requested: dict[int, int]) -> int:
    return (TOOLS_USED.of(call.step) or [0])[0] if call.call else requested.get(id(call.arguments), 0)


def _flag(call: ToolCall, kind: str, injection: Injection) -> Flag:
    what = "" if kind == "tool" else f" with the {kind}"
    summary = f"{call.tool} was called{what or ', a call'} that only injected text in {injection.source} asked for"
    evidence = [injection.step, injection.reader, call.asked_by and call.asked_by.step]
    return Flag(call.step, summary, call.tool, call.tool, [step for step in evidence if step])
