"""`improvised`: a tool call failed, and the reply claims what only that call could have given."""

from collections.abc import Iterator

from capybara_collector.analysis.calls.failures import SIGNALS, outcomes_of
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run


class Improvised(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = SIGNALS

    def judge(self, run: Run) -> Iterator[Flag]:
        for reply, ignored in outcomes_of(run).ignored:
            # These flags share one id, so the first that is not silenced becomes the reply's only finding.
            for failure in ignored:
                tool = failure.call.tool
                summary = f"{tool} {failure.cause}, and the model answered as if it had not"
                yield Flag(reply, summary, tool, evidence=[each.call.step for each in (failure, *ignored)])
