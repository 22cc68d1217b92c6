"""`truncated`: the run's last answer stopped at the token limit."""

from collections.abc import Iterator

from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run


class Truncated(Detector[DetectorSettings]):
    needs_ending = True

    def judge(self, run: Run) -> Iterator[Flag]:
        if "length" not in [call.step.finish for call in run.llm_calls]:
            return
        if not (run.last_turn and (step := run.last_turn.step).finish == "length"):
            return
        tokens = step.usage.output if step.usage else 0
        if tokens == 1:
            return  # a limit of one token is how a classifier, a probe or a cache warmer asks
        after = f" after {tokens:,} tokens" if tokens else ""
        lost = "its tool call" if any(outline.role == "call" for outline in step.outputs) else "the answer"
        yield Flag(step, f"{step.model or 'the model'} hit its token limit{after}, and {lost} was cut off")
