"""`empty_payload`: a tool that returns JSON returned nothing."""

from capybara_collector.analysis.shapes.violations import ShapeDetector


class EmptyPayload(ShapeDetector):
    violation_type = "empty_payload"
