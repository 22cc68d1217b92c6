"""`run_error`: the run itself failed. Runs that failed with one type of exception share a fingerprint."""

from collections.abc import Iterator

from capybara_collector.analysis.calls.run_failure import failed_span, fatal_attempt
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.feedback import without_late_feedback
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.exceptions import CANCELLED, FAILURE, failure_of
from capybara_collector.pipeline.model import Step


class RunError(Detector[DetectorSettings]):
    severity = "error"
    needs_ending = True
    signals = (FAILURE,)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not (outer := failed_span(run)) or fatal_attempt(run):
            return
        chain = _raised_through(run, outer)
        failures = [failure_of(step) for step in chain]
        if failures[0].cause == CANCELLED:
            return
        exception = next((each.exception for each in failures if each.exception), "")
        cause = next((each.cause for each in failures if each.cause), "")
        origin = chain[-1]
        summary = "the run failed" + (f" with {exception}" if exception else "") + (f" ({cause})" if cause else "")
        if origin.kind == "tool" and origin.tool:
            summary += f", raised by {origin.tool}"
        yield Flag(outer, summary, rule=exception or cause, evidence=chain[::-1])


def _raised_through(run: Run, outer: Step) -> list[Step]:
    """The spans that the failure passed through, outermost first: each is the failed last child of the one before."""
    chain, own = [outer], {step.span for step in without_late_feedback(run)}
    while children := [step for step in run.tree.children.get(chain[-1].span, ()) if step.span in own]:
        last = max(children, key=lambda step: (step.end, step.failed))
        if not last.failed:
            break
        chain.append(last)
    return chain
