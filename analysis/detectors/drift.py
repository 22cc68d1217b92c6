"""`drift`: a field vanished from a tool's result, or changed its type."""

from collections.abc import Iterator

from capybara_collector.analysis.detector import Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.shapes.violations import ShapeDetector


class Drift(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "drift")
