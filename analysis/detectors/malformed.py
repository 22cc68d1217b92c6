"""`malformed`: a tool that returns JSON returned something that does not parse."""

from collections.abc import Iterator

from ..detector import Flag
from ..run import Run
from ..shapes.breaches import ShapeDetector


class Malformed(ShapeDetector):
    def judge(self, run: Run) -> Iterator[Flag]:
        return self.flags(run, "malformed")
