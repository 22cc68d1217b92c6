"""Runs a model judge over stored runs, with concurrent requests."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from capybara_collector.debugger.judge_questions import Judge, JudgeCase
from capybara_collector.debugger.judges.cache import VerdictCache
from capybara_collector.debugger.judges.client import Endpoint, JudgeClient
from capybara_collector.debugger.judges.notes import record
from capybara_collector.debugger.judges.prompt import Verdict, messages_for, read_verdict
from capybara_collector.pipeline.errors import CapybaraError, PermanentError
from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.reader import RunRow, read_store

CONCURRENCY = 4
_LONGEST_CASE = 400_000  # characters


class JudgeResult(Struct):
    """A judge's verdict on one span."""

    run: str
    span: str
    tool: str
    verdict: Literal["pass", "fail", "error"]
    reason: str  # the model's, or what went wrong
    cached: bool = False


class JudgeReport(Struct):
    """All the results of one `judge_runs` call, with counts of the runs that were skipped."""

    judge: str
    type: str
    model: str
    runs: int
    results: list[JudgeResult] = []
    not_applicable: int = 0  # runs with nothing of the kind to judge
    no_content: int = 0  # runs with something to judge whose text was dropped or never recorded
    stopped: str | None = None  # why the rest was not asked


async def judge_runs(
    judge: Judge,
    store: Location,
    runs: Sequence[RunRow],
    endpoint: Endpoint,
    concurrency: int = CONCURRENCY,
    progress: Callable[[int, int], None] = lambda runs_begun, results: None,
    stop: asyncio.Event | None = None,
) -> JudgeReport:
    """Ask a model to judge `runs`. Each failure is stored as a note, and a pass withdraws any earlier note.

    Once `stop` is set, it waits only for requests already sent, since those are paid for.
    """
    stop = stop or asyncio.Event()
    cache = VerdictCache(store, endpoint)
    report = JudgeReport(judge.name, judge.type, endpoint.model, len(runs))
    async with aclosing(JudgeClient(endpoint, stop)) as client:
        runner = _JudgeRunner(judge, client, cache, stop, report)
        cases = runner.cases(store, runs)

        async def work() -> None:
            while not stop.is_set() and (next_case := next(cases, None)):
                await runner.evaluate(*next_case)
                progress(runner.runs_begun, len(report.results))
                await asyncio.sleep(0)  # A cached verdict awaits nothing, and a signal must still be handled.

        try:
            await asyncio.gather(*(work() for _ in range(concurrency)))
        finally:
            stop.set()
            record(store, judge.type, runner.notes)
    order = {run.id: position for position, run in enumerate(runs)}
    report.results.sort(key=lambda result: (order[result.run], result.span, result.tool))
    return report


class _JudgeRunner:
    """Evaluates cases through the cache and the client, and collects results and notes."""

    def __init__(
        self, judge: Judge, client: JudgeClient, cache: VerdictCache, stop: asyncio.Event, report: JudgeReport
    ) -> None:
        self._judge, self._client, self._cache, self._stop = judge, client, cache, stop
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # so that identical cases are asked once
        self.report = report
        self.notes: list[Finding] = []
        self.runs_begun = 0

    def cases(self, store: Location, runs: Sequence[RunRow]) -> Iterator[tuple[RunRow, JudgeCase]]:
        """Yield the cases one run at a time, keeping the store closed during model requests."""
        for run in runs:
            with read_store(store) as reader:
                cases = list(self._judge.cases(reader.load(run.key)))
            self.runs_begun += 1
            self.report.not_applicable += "not_applicable" in cases
            self.report.no_content += "no_content" in cases
            yield from ((run, case) for case in cases if isinstance(case, JudgeCase))

    async def evaluate(self, run: RunRow, case: JudgeCase) -> None:
        where = run.id, case.step.own_id or case.step.span, case.tool
        try:
            verdict, cached = await self._verdict(run, case)
        except PermanentError as error:
            self.report.results.append(JudgeResult(*where, "error", str(error)))
        except CapybaraError as error:
            self.report.stopped = self.report.stopped or str(error)
            self._stop.set()
        else:
            if verdict:
                result = JudgeResult(*where, "pass" if verdict.passed else "fail", verdict.reason, cached)
                self.report.results.append(result)
                self.notes.append(self._note(run, case, verdict))

    async def _verdict(self, run: RunRow, case: JudgeCase) -> tuple[Verdict | None, bool]:
        messages = messages_for(self._judge.task, case.data)
        if len(messages[-1]["content"]) > _LONGEST_CASE:
            raise PermanentError(f"not sent: it is over {_LONGEST_CASE:,} characters")
        key = self._cache.key(messages)
        async with self._turns[key]:
            if verdict := self._cache.get(run.trace, key):
                return verdict, True
            if (reply := await self._client.ask(messages)) is not None:
                self._cache.put(run.trace, key, verdict := read_verdict(reply))
            return verdict, False

    def _note(self, run: RunRow, case: JudgeCase, verdict: Verdict) -> Finding:
        step = case.step
        reason = ": ".join(filter(None, [case.tool, verdict.reason or "no reason given"]))
        return Finding(
            trace=run.trace,
            span=step.span,
            type=self._judge.type,
            severity="note",
            summary=f"{reason} (judged by {self.report.model})",
            time=step.end,
            service=step.service,
            version=step.version,
            tool=case.tool,
            rule=case.tool,  # tells apart the tools that one turn called
            evidence=case.evidence,
            withdrawn=verdict.passed,
        )
