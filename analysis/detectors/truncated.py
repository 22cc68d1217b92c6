"""`truncated`: the run's last answer stopped at the token limit."""

from collections.abc import Iterator

from ..detector import Detector, DetectorSettings, Flag
from ..run import Run


class Truncated(Detector[DetectorSettings]):
    needs_ending = True

    def judge(self, run: Run) -> Iterator[Flag]:
        if run.last_turn and (step := run.last_turn.step).finish == "length":
            after = f" after {step.usage.output:,} tokens" if step.usage and step.usage.output else ""
            yield Flag(step, f"{step.model or 'the model'} hit its token limit{after}, and the answer was cut off")
