"""Runs a model judge over stored runs, with concurrent requests."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing
from typing import Literal

from msgspec import Struct

from capybara_collector.debugger.judge_questions import Judge, JudgeCase
from capybara_collector.debugger.judges.agreement import Agreement, agreement
from capybara_collector.debugger.judges.budget import BudgetSpentError, DailyBudget
from capybara_collector.debugger.judges.cache import VerdictCache
from capybara_collector.debugger.judges.client import Endpoint, JudgeClient, UnavailableError
from capybara_collector.debugger.judges.prompt import Verdict, messages_for, read_verdict
from capybara_collector.debugger.judges.saving import Judged, save
from capybara_collector.debugger.scoring import redacted_content
from capybara_collector.pipeline.errors import CapybaraError, PermanentError
from capybara_collector.pipeline.redaction import Redaction
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store import redaction as store_redaction
from capybara_collector.store.reader import RunRow, read_store

CONCURRENCY = 4

Progress = Callable[[int, int], None]  # takes the numbers of runs begun and of results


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
    type: str  # of its findings, if it raises any
    model: str
    runs: int
    results: list[JudgeResult] = []
    not_applicable: int = 0  # runs with nothing of the kind to judge
    no_content: int = 0  # runs with something to judge whose text was dropped or never recorded
    stopped: str | None = None  # why the rest was not asked
    stopped_by: Literal["budget", "outage", "refusal"] | None = None
    agreement: Agreement | None = None  # with people's scores of the judge's name

    def passed(self) -> dict[str, bool]:
        """Whether each run that got a verdict passed throughout, by its id."""
        failed = {each.run for each in self.results if each.verdict == "fail"}
        return {each.run: each.run not in failed for each in self.results if each.verdict != "error"}


async def judge_runs(
    judge: Judge,
    store: Location,
    runs: Sequence[RunRow],
    endpoint: Endpoint,
    concurrency: int = CONCURRENCY,
    progress: Progress = lambda runs_begun, results: None,
    stop: asyncio.Event | None = None,
) -> JudgeReport:
    """Ask a model to judge `runs`. See `Judging.run`."""
    return await Judging(judge, store, endpoint, concurrency).run(runs, progress, stop)


class Judging:
    """A judge at work on one store, with its endpoint, cache and budget."""

    def __init__(
        self, judge: Judge, store: Location, endpoint: Endpoint, concurrency: int, budget: DailyBudget | None = None
    ) -> None:
        self.judge, self.store, self.endpoint, self.budget = judge, store, endpoint, budget
        self.cache = VerdictCache(store, endpoint)
        self._concurrency = concurrency

    async def run(
        self, runs: Sequence[RunRow], progress: Progress = lambda *_: None, stop: asyncio.Event | None = None
    ) -> JudgeReport:
        """Store each verdict as a score. If the judge has a finding type, a failure is a note too, until a pass.

        Once `stop` is set, it waits only for requests already sent, since those are paid for.
        """
        report = JudgeReport(self.judge.name, self.judge.type, self.endpoint.model, len(runs))
        halt = asyncio.Event()  # set by `stop`, and by an error that ends this call
        relay = asyncio.ensure_future((stop or halt).wait())
        relay.add_done_callback(lambda _: halt.set())
        async with aclosing(JudgeClient(self.endpoint, halt)) as client:
            runner = _JudgeRunner(self, client, halt, report)
            cases = runner.cases(runs)

            async def work() -> None:
                while not (halt.is_set() or (stop and stop.is_set())) and (next_case := next(cases, None)):
                    await runner.evaluate(*next_case)
                    progress(runner.runs_begun, len(report.results))
                    await asyncio.sleep(0)  # A cached verdict awaits nothing, and a signal must still be handled.

            try:
                await asyncio.gather(*(work() for _ in range(self._concurrency)))
            finally:
                relay.cancel()
                save(self.store, self.judge, self.endpoint.model, runner.judged)
        order = {run.id: position for position, run in enumerate(runs)}
        report.results.sort(key=lambda result: (order[result.run], result.span, result.tool))
        with read_store(self.store) as reader:
            report.agreement = agreement(reader, self.judge.name, report.passed())
        return report


class _JudgeRunner:
    """Evaluates cases through the cache and the client, and collects the results."""

    def __init__(self, judging: Judging, client: JudgeClient, halt: asyncio.Event, report: JudgeReport) -> None:
        self._judging, self._client, self._halt, self._report = judging, client, halt, report
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # so that identical cases are asked once
        self.judged: list[Judged] = []
        self.runs_begun = 0

    def cases(self, runs: Sequence[RunRow]) -> Iterator[tuple[RunRow, JudgeCase, Redaction]]:
        """Yield the cases one run at a time, keeping the store closed during model requests."""
        for run in runs:
            with read_store(self._judging.store) as reader:
                cases = list(self._judging.judge.cases(reader.load(run.key)))
                redaction = store_redaction.for_run(reader.db, run.trace)
            self.runs_begun += 1
            self._report.not_applicable += "not_applicable" in cases
            self._report.no_content += "no_content" in cases
            yield from ((run, case, redaction) for case in cases if isinstance(case, JudgeCase))

    async def evaluate(self, run: RunRow, case: JudgeCase, redaction: Redaction) -> None:
        where, report = (run.id, case.step.own_id or case.step.span, case.tool), self._report
        try:
            verdict, cached = await self._verdict(run, case, redaction)
        except PermanentError as error:
            report.results.append(JudgeResult(*where, "error", str(error)))
        except CapybaraError as error:
            if not report.stopped:
                is_spent, is_down = isinstance(error, BudgetSpentError), isinstance(error, UnavailableError)
                report.stopped = str(error)
                report.stopped_by = "budget" if is_spent else "outage" if is_down else "refusal"
            self._halt.set()
        else:
            if verdict:
                report.results.append(JudgeResult(*where, "pass" if verdict.passed else "fail", verdict.reason, cached))
                self.judged.append(Judged(run, case._replace(data={}), verdict))

    async def _verdict(self, run: RunRow, case: JudgeCase, redaction: Redaction) -> tuple[Verdict | None, bool]:
        cache, budget = self._judging.cache, self._judging.budget
        messages = messages_for(self._judging.judge.task, case.data)
        key = cache.key(messages)
        async with self._turns[key]:
            if verdict := cache.get(run.trace, key):
                return verdict._replace(reason=redacted_content(verdict.reason, redaction)), True
            if reply := await (budget.ask(self._client, messages) if budget else self._client.ask(messages)):
                verdict = read_verdict(reply.text, lambda reason: redacted_content(reason, redaction))
                cache.put(run.trace, key, verdict)
            return verdict, False
