"""`gave_up`: the last reply says that the model cannot do the task."""

from collections.abc import Iterator

from capybara_collector.analysis.calls.reported_errors import REPORTS_ERROR, VERDICT, reported_error
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.endings import ENDING
from capybara_collector.analysis.text.replies import REPLY


class GaveUp(Detector[DetectorSettings]):
    severity = "note"
    needs_ending = True
    signals = (REPLY, ENDING, REPORTS_ERROR, VERDICT)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not any(ENDING.name in step.signals for step in run.tree.steps):
            return
        if not ((turn := run.answering_turn) and ENDING.of(reply := turn.step) == "gave_up"):
            return
        summary = "the last reply says that it cannot do the task"
        last = run.tool_calls[-1] if run.tool_calls else None
        if last is None:
            yield Flag(reply, f"{summary}, and no tool was tried", rule="untried")
        elif last.time > reply.end:
            return  # the text went with a call
        elif last.failed or reported_error(last):
            yield Flag(reply, f"{summary}, after {last.tool} failed", last.tool, "failed", [last.step])
        else:
            yield Flag(reply, summary)
