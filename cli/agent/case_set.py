"""Checks a set of regression cases: sets the unusable ones aside, warns of what is live, and runs the rest."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from capybara_collector.cli import render
from capybara_collector.cli.agent.case_runner import CaseSettings, try_cases
from capybara_collector.cli.options import Options
from capybara_collector.cli.pipelines.configuration import load
from capybara_collector.cli.pipelines.judging import raised_by
from capybara_collector.cli.render.progress import counting
from capybara_collector.debugger.case_checks import Attempt, CaseResult, check_can_fail
from capybara_collector.debugger.cases import Case
from capybara_collector.debugger.replay.report import cautions
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.report.safe_text import safe

_NO_MODEL = "The model is not live, so only the recorded requests can be answered. Set an API key or base URL."


def check_cases(
    cases: Mapping[str, Case | CapybaraError],
    repeat: int,
    settings: CaseSettings,
    options: Options,
    config: str | None,
    is_kept: bool,
) -> list[CaseResult]:
    """Run each case `repeat` times. The new runs go to a temporary store, unless `is_kept`."""
    raised, results, work = raised_by(load(config, options).plan), [], []
    for name, case in cases.items():
        results.append(result := CaseResult(name, "", []))
        try:
            if isinstance(case, CapybaraError):
                raise case
            result.question = "".join(case.questions[-1:])
            check_can_fail(case, raised, settings.mode_for(case).live_model)
            work += [(result, case)] * repeat
        except CapybaraError as fault:
            result.attempts.append(Attempt(error=str(fault)))
    if not work:
        return results
    said = (each for _, case in work for each in cautions(case.recording, settings.mode_for(case), os.environ))
    for caution in dict.fromkeys(said):
        render.remark(safe(caution))
    progress = nullcontext(lambda: None) if settings.shows_output else counting("Checking", len(work))
    with tempfile.TemporaryDirectory(prefix="capybara-") as folder, progress as advance:
        options = options if is_kept else replace(options, db=Path(folder) / "case.db")
        attempts = asyncio.run(try_cases([case for _, case in work], settings, options, config, advance))
    for (result, _), attempt in zip(work, attempts, strict=True):
        result.attempts.append(attempt)
    strayed = any(each.kind == "did not finish" and each.actual for it in attempts for each in it.divergences)
    if strayed and not any(settings.mode_for(case).live_model for _, case in work):
        render.remark(_NO_MODEL)
    return results
