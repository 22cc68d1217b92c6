"""`empty_payload`: a tool that returns JSON returned nothing."""

from collections.abc import Iterator

from ..detector import Flag
from ..run import Run
from ..shapes.breaches import ShapeDetector


class EmptyPayload(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "empty_payload")
