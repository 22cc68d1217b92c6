"""`drift`: a field vanished from a tool's result, or changed its type."""

from collections.abc import Iterator

from ..detector import Flag
from ..run import Run
from ..shapes.breaches import ShapeDetector


class Drift(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "drift")
