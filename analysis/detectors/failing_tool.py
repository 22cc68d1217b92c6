"""`failing_tool`: most of a run's calls to one tool failed, whatever their errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.calls.reported_errors import REPORTS_ERROR
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.detectors.loop import has_failed
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.tool_names import read_name

_MIN_FAILURES = 3
_EVIDENCE = 8


class FailingTool(Detector[DetectorSettings]):
    severity = "note"
    needs_ending = True
    yields_to = ("loop",)
    signals = (REPORTS_ERROR,)

    def judge(self, run: Run) -> Iterator[Flag]:
        if len(failed := list(filter(has_failed, run.tool_calls))) < _MIN_FAILURES:
            return
        by_tool: dict[str, list[ToolCall]] = defaultdict(list)
        for call in failed:
            by_tool[call.tool].append(call)
        totals = Counter(call.tool for call in run.tool_calls)
        for tool, (first, *again) in by_tool.items():
            failures = len(again) + 1
            # Commands that fail are a normal part of debugging.
            if failures >= _MIN_FAILURES and 2 * failures > totals[tool] and read_name(tool).category != "shell":
                summary = f"{tool} failed in {failures:,} of its {totals[tool]:,} calls"
                yield Flag(first.step, summary, tool, evidence=[call.step for call in again[:_EVIDENCE]])
