"""`drift`: a field vanished from a tool's result, or changed its type."""

from capybara_collector.analysis.shapes.violations import ShapeDetector


class Drift(ShapeDetector):
    violation_type = "drift"
