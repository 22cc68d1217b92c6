"""`needs_input`: a run that is not a conversation ended by asking the user for something."""

from collections.abc import Iterator

from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.endings import ENDING
from capybara_collector.analysis.text.replies import REPLY


class NeedsInput(Detector[DetectorSettings]):
    severity = "note"
    needs_ending = True
    signals = (REPLY, ENDING)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not (run.llm_calls and ENDING.of(reply := run.llm_calls[-1].step) == "request") or _is_conversation(run):
            return
        if not run.tool_calls:
            yield Flag(reply, "the run ended by asking the user for more, and no tool was tried", rule="untried")
        elif run.tool_calls[-1].time <= reply.start:
            yield Flag(reply, "the run ended by asking the user for more")


def _is_conversation(run: Run) -> bool:
    """Whether the user can be expected to answer: the run has a session, an earlier exchange or a second message."""
    if any(step.session for step in run.tree.steps):
        return True
    first, *later = ({outline.role for outline in call.step.inputs} for call in run.llm_calls)
    return "assistant" in first or any("user" in roles for roles in later)
