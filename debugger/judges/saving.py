"""Saves a judge's verdicts in the store: each as a score, and each failure as a finding of severity `note`."""

import shutil
import time
from collections.abc import Sequence
from typing import NamedTuple

from capybara_collector.debugger.judge_questions import Judge, JudgeCase
from capybara_collector.debugger.judges.prompt import Verdict
from capybara_collector.pipeline.model import Finding, Score
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.location import verdicts_folder
from capybara_collector.store.opening import opened
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.reader import RunRow, read_store
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer


class Judged(NamedTuple):
    """A case of a run, with its verdict."""

    run: RunRow
    case: JudgeCase
    verdict: Verdict


def save(store: Location, judge: Judge, model: str, judged: Sequence[Judged]) -> None:
    """Write the scores, and the notes that differ from what is stored. A pass withdraws its note."""
    if not judged:
        return
    now, traces = time.time_ns(), {each.run.trace for each in judged}
    with read_store(store) as reader:
        kept = {trace for (trace,) in reader.db.select("SELECT trace FROM runs WHERE trace IN {rows}", list(traces))}
        found = reader.findings(wanted=FindingFilter(type=judge.type)) if judge.type else []
    for trace in traces - kept:  # deleted while the model was being asked
        shutil.rmtree(verdicts_folder(store) / trace, ignore_errors=True)
    # Calls with no span of their own may share a score or a note, and then one failure outweighs the passes.
    ordered = sorted((each for each in judged if each.run.trace in kept), key=_failures_last)
    scores = {(each.trace, each.span): each for each in (_score(judge, model, now, each) for each in ordered)}
    notes = {each.id: each for each in (_note(judge, model, now, each) for each in ordered if judge.type)}
    stored = {finding.id: finding.summary for finding in found}
    changed = [note for id, note in notes.items() if stored.get(id) != (None if note.withdrawn else note.summary)]
    with opened(store, write=True) as db:
        Writer(db).write([WriteBatch.of("judge", [], changed, scores=list(scores.values()))])


def _failures_last(judged: Judged) -> tuple[bool, str]:
    return not judged.verdict.passed, judged.verdict.reason


def _score(judge: Judge, model: str, now: int, judged: Judged) -> Score:
    run, case, (passed, reason) = judged
    span = case.step.span if case.tool else ""
    return Score(run.trace, judge.name, now, float(passed), "pass" if passed else "fail", reason, span, "judge", model)


def _note(judge: Judge, model: str, now: int, judged: Judged) -> Finding:
    run, case, verdict = judged
    reason = ": ".join(filter(None, [case.tool, verdict.reason or "no reason given"]))
    return Finding(
        trace=run.trace,
        span=case.step.span,
        type=judge.type,
        severity="note",
        summary=f"{reason} (judged by {model})",
        time=case.step.end,
        service=case.step.service,
        version=case.step.version,
        tool=case.tool,
        rule=case.tool,  # tells apart the tools that one turn called
        evidence=case.evidence,
        revision=now // 1000,
        withdrawn=verdict.passed,
    )
