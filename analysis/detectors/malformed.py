"""`malformed`: a tool that returns JSON returned something that does not parse."""

from capybara_collector.analysis.shapes.violations import ShapeDetector


class Malformed(ShapeDetector):
    violation_type = "malformed"
