"""Decides whether a replay passes a regression case."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from capybara_collector.debugger.blind_spots import READS_USAGE, blind_spots
from capybara_collector.debugger.cases import TOOL_RESULT_TYPES, Case
from capybara_collector.debugger.expectations import given_answer
from capybara_collector.debugger.golden import Divergence, FindingKey, values_in
from capybara_collector.debugger.recorder import tool_uses
from capybara_collector.debugger.recording import ToolUse
from capybara_collector.debugger.replay.report import Replay
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import read_store

Status = Literal["passed", "failed", "error"]


class Attempt(Struct):
    """One run of a case. With an `error`, it could not be judged."""

    divergences: list[Divergence] = []
    error: str = ""
    trace: str | None = None
    version: str = ""
    seconds: float = 0.0
    output: str = ""  # the end of what the agent printed

    @property
    def status(self) -> Status:
        return "error" if self.error else "failed" if self.divergences else "passed"

    @property
    def reasons(self) -> list[str]:
        return [self.error] if self.error else [f"{each.kind}: {each.subject}" for each in self.divergences]


class CaseResult(Struct):
    """Every attempt at one case, all of which must pass."""

    name: str
    question: str
    attempts: list[Attempt]

    @property
    def worst(self) -> Attempt:
        return max(self.attempts, key=lambda each: ("passed", "error", "failed").index(each.status))

    @property
    def passes(self) -> int:
        return sum(each.status == "passed" for each in self.attempts)

    @property
    def seconds(self) -> float:
        return sum(each.seconds for each in self.attempts)


def check_can_fail(case: Case, raised: Collection[str], is_live: bool) -> None:
    """Raise CapybaraError if the case could never fail, given the types of finding that can be `raised`."""
    if silent := sorted(set(case.fail_on).difference(raised)):
        raise CapybaraError(f"it fails on {silent[0]!r}, which no detector raises. For your own rule, add -c FILE.")
    if case.fail_on and not (is_live or case.expectations) and set(case.fail_on) <= READS_USAGE - {"budget"}:
        raise CapybaraError(f"it fails on {case.fail_on[0]}, which only a live model's token counts can show")
    if case.expectations.rubrics:
        from capybara_collector.debugger.judges import Endpoint

        try:
            Endpoint.configured()
        except CapybaraError:
            raise CapybaraError("its rubric needs a judge: set CAPYBARA_JUDGE_URL and CAPYBARA_JUDGE_MODEL") from None


def check_case(case: Case, replay: Replay) -> list[Divergence]:
    """Return why a replay fails the case, or an empty list if it passes. Raises CapybaraError if it cannot tell.

    To pass, the agent must have received the tool results that the original run did.
    """
    if replay.stop and replay.stop.is_error:
        raise CapybaraError(replay.stop.reason)
    if replay.stop:
        return [Divergence("did not finish", replay.stop.reason, replay.stop.recorded, replay.stop.given)]
    if replay.exit_status or not replay.traces:
        return [Divergence("did not finish", f"the program exited with status {replay.exit_status}")]
    with read_store(replay.store) as store:
        rows = [store.resolve(trace) for trace in replay.traces]
        runs = [store.load(row.key) for row in rows]
        findings = [each for row in rows for each in store.findings(row.key)]
        answer, uses = "\n".join(filter(None, map(given_answer, runs))), list(_calls_made(case, replay, runs))
        blind = blind_spots(store, rows, set(case.fail_on) - READS_USAGE)
    found = list(_unserved_tools(case, replay, {use.tool for use in uses if use.failure}))
    if replay.recorded_turns + replay.live_turns and not any(row.llm_calls for row in rows):
        found.append(Divergence("not traced", "the model was called, but the new run has no span of it to judge"))
    for each in findings:
        counts = each.type in case.fail_on or (each.severity != "note" and each.type not in TOOL_RESULT_TYPES)
        if counts and FindingKey(each.type, each.tool) not in case.tolerated:
            found.append(Divergence("finding", f"{each.type}: {each.summary}"))
    stated = values_in(answer)
    found += [Divergence("invented figure", each) for each in case.invented if values_in(each) & stated]
    found += case.expectations.unmet(answer, uses)
    if found:
        return found
    if blind:
        raise CapybaraError(f"the new run cannot be judged, as it has {blind[0].summary}. {blind[0].advice}")
    if case.expectations.reads_answer and not answer:
        raise CapybaraError("the new run has no answer to test. `capybara coverage` says what a trace lacks.")
    return list(_unmet_rubrics(case, answer))


def _calls_made(case: Case, replay: Replay, runs: Sequence[StoredRun]) -> Iterator[ToolUse]:
    """The new tool calls, less those that the model asked for and the agent's code held back."""
    held_back = {use.tool for use in case.recording.tools if use.servable}.difference(replay.served_tools)
    for stored in runs:
        for call, use in zip(stored.run.tool_calls, tool_uses(stored), strict=True):
            if call.call or use.tool not in held_back:
                yield use


def _unserved_tools(case: Case, replay: Replay, failed: set[str]) -> Iterator[Divergence]:
    forbidden = case.expectations.reject_tools
    tools = [use for use in case.recording.tools if not (use.context or any(each.matches(use) for each in forbidden))]
    met = {*replay.served_tools, *replay.reproduced_tools}
    needed = {use.tool for use in tools if use.failure} | {each.tool for each in case.tolerated if each.tool}
    for tool in sorted(needed - met - failed - {each.tool for each in forbidden}):
        if tool in replay.real_tools:
            yield Divergence("not served", f"{tool} ran for real, and not as recorded; wrap it with the SDK's `trace`")
        else:
            yield Divergence("not called", tool)
    if tools and not (needed or met or replay.swapped_tools):
        yield Divergence("not called", tools[0].tool)


def _unmet_rubrics(case: Case, answer: str) -> Iterator[Divergence]:
    for rubric in case.expectations.rubrics:
        from capybara_collector.debugger.judges import Endpoint, ask_judge

        verdict = ask_judge(Endpoint.configured(), rubric, answer, "\n".join(case.questions) or None)
        if not verdict.passed:
            yield Divergence("rubric", verdict.reason or rubric)
