"""`improvised`: a tool call failed, and the model answered as if it had not."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from ...pipeline.model import Step
from ..detector import Detector, DetectorSettings, Flag
from ..pairing import ToolCall
from ..run import Run
from ..signals import IDENTITY, BodySignal, Reading
from ..text.admissions import stance_of
from ..text.tool_names import read_name
from ..threads import Turn, threads_of
from .tool_error import REPORTS_ERROR, reported_error
from .unsupported_claim import NEW_FIGURES

# After this many calls that worked, the agent has found another way.
_LONG_DETOUR = 8
_MAX_OPEN = 16
# Longer JSON that breaks off was more likely cut by the tracing library than by the tool.
_MAX_BROKEN = 1_000

_NOTHING, _BROKEN_JSON = "returned nothing", "returned broken JSON"


def _defect(reading: Reading) -> str | None:
    if reading.json is not None or len(reading.text) >= _MAX_BROKEN:
        return None
    text = reading.text.strip()
    if not text:
        return _NOTHING
    breaks_off = text.startswith(('{"', '[{"', "{\n")) and text.count("{") > text.count("}")
    return _BROKEN_JSON if breaks_off and not text.endswith(("...", "…")) else None


DEFECT = BodySignal("defect", ("result",), _defect)
STANCE = BodySignal("stance", ("assistant",), lambda reading: stance_of(reading.text))


@dataclass(slots=True)
class _Failure:
    call: ToolCall
    cause: str
    detour: int = 0  # calls that worked, made in the knowledge of it
    other_source: ToolCall | None = None  # the first of those that may have given the same data


class Improvised(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = (REPORTS_ERROR, DEFECT, STANCE, NEW_FIGURES)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not any(map(_cause, run.tool_calls)):
            return
        retrieved = [call.step.start for call in run.retrievals if not call.step.failed]
        for thread in threads_of(run):
            for reply, failures in _unmet(thread):
                ignored = [failure for failure in failures if _is_glossed_over(failure, reply, retrieved)]
                # They share one id, so the first that is not silenced is the reply's one finding.
                for failure in ignored:
                    tool = failure.call.tool
                    summary = f"{tool} {failure.cause}, and the model answered as if it had not"
                    yield Flag(reply, summary, tool, evidence=[each.call.step for each in (failure, *ignored)])


def _cause(call: ToolCall) -> str | None:
    """How the call failed, if it did."""
    if call.failed:
        return "failed"
    if not (call.result and (REPORTS_ERROR.of(call.result) or DEFECT.of(call.result))):
        return None
    if report := reported_error(call):
        return f"returned {report}"
    # Commands and actions are often silent, and a search may find nothing.
    defect, job = DEFECT.of(call.result), read_name(call.tool).job
    return defect if job in ("fetch", "unknown") or (defect == _BROKEN_JSON and job != "shell") else None


def _unmet(thread: list[Turn]) -> Iterator[tuple[Step, list[_Failure]]]:
    """Each reply that owns up to nothing, with the failures since the last one that no call has made good."""
    failures: list[_Failure] = []
    for step, reads, goes_on in thread:
        for call in reads:
            if cause := _cause(call):
                earlier = [each for each in failures if not _retries(call, each.call)]
                failures = [*earlier[-_MAX_OPEN:], _Failure(call, cause)]
            elif failures:
                failures = [each for each in failures if not _makes_good(call, each)]
        if not failures:
            continue
        stances = {STANCE.of(cue) for cue in step.outputs if cue.role == "assistant"}
        if "admits" in stances or ("hedges" in stances and not _invents(step)):
            failures = []
        elif not goes_on and stances - {"mute"}:
            yield step, failures
            failures = []
        elif _opens_a_request(step) and step is not thread[0].step:
            failures = []


def _opens_a_request(step: Step) -> bool:
    roles = {cue.role for cue in step.inputs}
    return "user" in roles and "result" not in roles


def _invents(reply: Step) -> bool:
    """Whether it gives a figure that is in none of the results that it is known to have read."""
    return bool(NEW_FIGURES.of(reply)) and any(cue.role == "result" for cue in reply.inputs)


def _asked_together(call: ToolCall, failed: ToolCall) -> bool:
    if call.asked_by and failed.asked_by:
        return call.asked_by is failed.asked_by
    return bool(call.call and failed.call) and call.step.start < failed.step.end


def _retries(call: ToolCall, failed: ToolCall) -> bool:
    """One tool called twice at once is asked two things, unless the arguments are the same."""
    if call.tool != failed.tool:
        return False
    return not _asked_together(call, failed) or IDENTITY.of(call.arguments) == IDENTITY.of(failed.arguments)


def _makes_good(call: ToolCall, failure: _Failure) -> bool:
    """Whether a call that worked settles an earlier failure. If not, the failure notes how far the agent has gone."""
    failed = failure.call
    if _retries(call, failed):
        return True
    name, lost = read_name(call.tool), read_name(failed.tool)
    if name.job == "aside" or _asked_together(call, failed):
        return False
    alike = (name.job == "action") == (lost.job == "action") and not name.subjects.isdisjoint(lost.subjects)
    if call.read_by is failed.read_by:
        # No turn came between them, so only the agent's own code can have fallen back on it.
        return alike or lost.job == "shell"
    failure.detour += 1
    if "shell" in (name.job, lost.job) or failure.detour >= _LONG_DETOUR:
        return True
    if lost.job == "action":
        return alike
    if name.job != "action" and not DEFECT.of(call.result):
        failure.other_source = failure.other_source or call
    return False


def _is_glossed_over(failure: _Failure, reply: Step, retrieved: list[int]) -> bool:
    call = failure.call
    job = read_name(call.tool).job
    if job == "aside" or (failure.cause == _NOTHING and job == "unknown" and not NEW_FIGURES.of(reply)):
        return False
    if job != "action" and bisect_left(retrieved, call.time) < bisect_left(retrieved, reply.start):
        return False
    if source := failure.other_source:
        # The other tool did not give the data if the reply, with its result in hand, still makes a figure up.
        return source.read_by is not None and source.read_by.step is reply and _invents(reply)
    return True
