"""`malformed`: a tool that returns JSON returned something that does not parse."""

from collections.abc import Iterator

from capybara_collector.analysis.detector import Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.shapes.violations import ShapeDetector


class Malformed(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "malformed")
