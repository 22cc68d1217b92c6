"""`empty_payload`: a tool that returns JSON returned nothing."""

from collections.abc import Iterator

from capybara_collector.analysis.detector import Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.shapes.violations import ShapeDetector


class EmptyPayload(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "empty_payload")
