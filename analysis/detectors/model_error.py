"""`model_error`: the model's provider returned an error that ended the run, or returned many in a row."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

from pydantic import Field

from capybara_collector.analysis.calls.run_failure import (
    failed_span,
    fatal_attempt,
    has_failed,
    is_refused,
    model_attempts,
)
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.text.exceptions import FAILURE, REFUSAL, failure_of
from capybara_collector.pipeline.model import Step

_EVIDENCE = 8


class ModelErrorSettings(DetectorSettings):
    failures: Annotated[int, Field(ge=1)] = 3
    """How many attempts in a row must fail to be reported in a run that then carried on."""


class ModelError(Detector[ModelErrorSettings]):
    settings_type = ModelErrorSettings
    needs_ending = True
    signals = (FAILURE,)

    def judge(self, run: Run) -> Iterator[Flag]:
        if not (attempts := model_attempts(run)):
            return
        fatal = fatal_attempt(run)
        streaks = [list(streak) for failed, streak in groupby(attempts, has_failed) if failed]
        by_cause: dict[str, list[Step]] = {}
        for streak in streaks:
            if streak[-1] is fatal or len(streak) >= self.settings.failures:
                cause = next(filter(None, map(_cause, reversed(streak))), "")
                # A rate limit that keeps coming back is one finding, which tells of its worst streak.
                if streak[-1] is fatal or len(streak) > len(by_cause.get(cause, ())):
                    by_cause[cause] = streak
        for cause, streak in by_cause.items():
            yield _flag(run, cause, streak, streak[-1] is fatal)


def _cause(attempt: Step) -> str:
    return REFUSAL if is_refused(attempt) else failure_of(attempt).cause


def _flag(run: Run, cause: str, streak: list[Step], is_fatal: bool) -> Flag:
    last = streak[-1]
    rule = cause or failure_of(last).exception
    model = last.model or next((call.step.model for call in reversed(run.llm_calls) if call.step.model), "the model")
    times = f" {len(streak):,} times in a row" if len(streak) > 1 else ""
    outcome = "and the run ended there" if is_fatal else "before the run carried on"
    summary = f"a call to {model} failed{times}{f' ({rule})' if rule else ''}, {outcome}"
    is_error = is_fatal and (cause != REFUSAL or failed_span(run) is not None)
    return Flag(last, summary, rule=rule, evidence=streak[:_EVIDENCE], severity="error" if is_error else None)
