"""`improvised`: a tool call failed, and the model answered as if it had not."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator

from capybara_collector.analysis.calls.conversations import Conversation, conversations
from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.calls.recovery import ToolFailure, retries
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.detectors.tool_error import REPORTS_ERROR, reported_error
from capybara_collector.analysis.detectors.unsupported_claim import NEW_FIGURES
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.shapes.shape import BLANK, BROKEN, MARKUP, SHAPE
from capybara_collector.analysis.signals import BodySignal
from capybara_collector.analysis.text.admissions import stance_of
from capybara_collector.analysis.text.errors import is_no_fault
from capybara_collector.analysis.text.tool_names import read_name
from capybara_collector.pipeline.model import Step

_ResultsByTurn = dict[str, list[ToolCall]]

_MAX_OPEN = 16
_DEFECTS = {BLANK: "returned nothing", BROKEN: "returned broken JSON", MARKUP: "returned a web page"}
# These commands use a non-zero exit status as an answer, not as an error.
_PROBE = re.compile(
    r'(?:\{\s*"(?:command|cmd)":\s*")?(?:(?:git )?(?:diff|grep)|rg|cmp|test|which|pgrep|command -v) '
    r'(?:\\.|[^"&;\\]++|(?!))*+(?:"|\Z)'
)

STANCE = BodySignal("stance", ("assistant",), lambda reading: stance_of(reading.text))
NO_FAULT = BodySignal("no_fault", ("result",), lambda reading: reading.json is None and is_no_fault(reading.text))
PROBES = BodySignal("probe", ("call",), lambda reading: _PROBE.match(reading.text) is not None)


class Improvised(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = (REPORTS_ERROR, SHAPE, NO_FAULT, PROBES, STANCE, NEW_FIGURES)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not any(map(_cause, run.tool_calls)):
            return
        reads: _ResultsByTurn = defaultdict(list)
        for call in run.tool_calls:
            if call.read_by:
                reads[call.read_by.step.span].append(call)
        structured = {call.tool for call in run.tool_calls if isinstance(SHAPE.of(call.result), bytes)}
        retrieved = [call.step.start for call in run.retrievals if not call.step.failed]
        for conversation in conversations(run):
            for reply, failures in _unresolved(conversation, reads):
                ignored = [
                    failure
                    for failure in failures
                    if _is_clear(failure, reply, structured) and not _got_elsewhere(failure, reply, retrieved)
                ]
                # These flags share one id, so the first that is not ignored becomes the reply's only finding.
                for failure in ignored:
                    tool = failure.call.tool
                    summary = f"{tool} {failure.cause}, and the model answered as if it had not"
                    yield Flag(reply, summary, tool, evidence=[each.call.step for each in (failure, *ignored)])


def _cause(call: ToolCall) -> str | None:
    """How the call failed, if it may have."""
    if call.failed:
        return "failed"
    if report := reported_error(call):
        return f"returned {report}"
    form = SHAPE.of(call.result)
    if not isinstance(form, int) or form not in _DEFECTS:
        return None
    # Commands and actions are often silent, and a search may find nothing.
    category = read_name(call.tool).category
    return _DEFECTS[form] if category in ("fetch", "unknown") or (form != BLANK and category != "shell") else None


def _unresolved(conversation: Conversation, reads: _ResultsByTurn) -> Iterator[tuple[Step, list[ToolFailure]]]:
    """Each reply that admits no failure, with the failures since the previous reply that no later call resolved."""
    failures: list[ToolFailure] = []
    for position, turn in enumerate(conversation.turns):
        step = turn.step
        results = reads.get(step.span, ())
        for call in results:
            if cause := _cause(call):
                earlier = [each for each in failures if not retries(call, each.call)]
                failures = [*earlier[-_MAX_OPEN:], ToolFailure(call, cause)]
            elif failures:
                failures = [each for each in failures if not each.is_resolved_by(call)]
        if not failures or (turn.opens and not results):  # a side call, such as for a title, knows nothing of them
            continue
        stances = {STANCE.of(outline) for outline in step.outputs if outline.role in ("assistant", "output")}
        if "admits" in stances or ("hedges" in stances and not _invents(step)):
            failures = []
        elif stances - {"mute"} and turn.reply:
            yield step, failures
            failures = []
        elif position and "user" in turn.roles and "result" not in turn.roles:
            failures = []  # the user has moved on without a reply


def _invents(reply: Step) -> bool:
    """Whether the reply gives a figure that is in none of the tool results in its input."""
    return bool(NEW_FIGURES.of(reply)) and any(outline.role == "result" for outline in reply.inputs)


def _is_clear(failure: ToolFailure, reply: Step, structured: set[str]) -> bool:
    """Whether the call clearly failed, in a way that the user should be told about."""
    call = failure.call
    category = read_name(call.tool).category
    if category == "scratchpad" or NO_FAULT.of(call.result):
        return False
    if category == "shell" and PROBES.of(call.arguments) and not reported_error(call):
        return False
    if failure.cause not in _DEFECTS.values() or call.tool in structured:
        return True
    # With no JSON result from the same tool to compare with, an unusual result may be normal for it.
    form = SHAPE.of(call.result)
    return (form == BLANK and category == "fetch") or (form != MARKUP and bool(NEW_FIGURES.of(reply)))


def _got_elsewhere(failure: ToolFailure, reply: Step, retrieved: list[int]) -> bool:
    """Whether a later retrieval or another tool may have supplied the data that the failed call did not."""
    call = failure.call
    if read_name(call.tool).category == "action":
        return False
    if bisect_left(retrieved, call.time) < bisect_left(retrieved, reply.start):
        return True
    source = failure.other_source
    # The other tool did not supply the data if the reply read its result and still invents a figure.
    return source is not None and not (source.read_by and source.read_by.step is reply and _invents(reply))
