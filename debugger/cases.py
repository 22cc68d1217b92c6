"""Builds regression cases: a run's question and tool results, and what must not happen again."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.analysis.text.figures import backed_keys, claims_in
from capybara_collector.debugger.expectations import Expectations
from capybara_collector.debugger.gate import MAY_BE_HEALTHY
from capybara_collector.debugger.golden import FindingKey, finding_keys
from capybara_collector.debugger.judge_questions import JUDGES
from capybara_collector.debugger.recorder import final_answer
from capybara_collector.debugger.recording import Part, RecordedCall, Recording
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.limits import TOO_LONG
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import Reader, RunRow

VERSION = 2  # Version 1 has no `version`, `questions` or `expectations`.

# These are about what a tool returned. It is served as it was, so no change to the agent ends them.
TOOL_RESULT_TYPES = {"tool_error", "drift", "malformed", "empty_payload", "prompt_injection"}
_NO_DETECTOR = {TOO_LONG, *(judge.type for judge in JUDGES)}  # so nothing would find these again
_INVENTION_TYPES = {"improvised", "unsupported_claim"}
_NO_EXPECTATIONS = Expectations()


class NothingToTestError(CapybaraError):
    """A run has no finding that its agent could fix, and the user has not said what was wrong with it."""


class Case(Struct, kw_only=True, forbid_unknown_fields=True):
    """The contents of a regression case file."""

    version: int = 1
    questions: list[str] = []  # what the user said, in order
    expectations: Expectations = _NO_EXPECTATIONS
    fail_on: list[str]  # finding types; any other warning or error fails too, unless `tolerated`
    tolerated: list[FindingKey]
    invented: list[str]  # figures of the recorded answer that nothing in the run backs
    recording: Recording

    def __post_init__(self) -> None:
        if self.version == 1 and not self.questions:
            asked = [part.text for turn in self.recording.turns[:1] for part in turn.asked if part.role == "user"]
            self.questions = asked[-1:]


def case_of(
    store: Reader, rows: Sequence[RunRow], recording: Recording, expectations: Expectations = _NO_EXPECTATIONS
) -> Case:
    """Build a regression case from a stored run, or a session's runs. Raises NothingToTestError."""
    runs, findings = [store.load(row.key) for row in rows], [each for row in rows for each in store.findings(row.key)]
    tool_spans = {span for use in recording.tools for span in use.spans}
    given = [
        each
        for each in findings
        if each.muted or each.type in TOOL_RESULT_TYPES or (each.type == "secret_leak" and each.span_id in tool_spans)
    ]
    given_ids = {each.id for each in given}
    fixable = [each for each in findings if each.id not in given_ids and each.type not in _NO_DETECTOR]
    fail_on = {each.type for each in fixable if each.severity != "note" or each.type not in MAY_BE_HEALTHY}
    if not (fail_on or expectations):  # Then such a note is why the run was chosen.
        fail_on = {each.type for each in fixable}
    if not (fail_on or expectations):
        raise NothingToTestError(
            "this run has no finding that the agent could fix, so its test would pass unfixed. Say what was wrong with "
            "export's --expect, --reject, --rubric, --expect-tool or --reject-tool, or keep a good run with --golden."
        )
    inventing = {each.run_key for each in findings if each.type in fail_on & _INVENTION_TYPES}
    answers = "\n".join(final_answer(stored) for row, stored in zip(rows, runs, strict=True) if row.key in inventing)
    return Case(
        version=VERSION,
        questions=list(_questions(runs, recording)),
        expectations=expectations,
        fail_on=sorted(fail_on),
        tolerated=finding_keys(given),
        invented=_unsupported_figures(answers, recording) if answers else [],
        recording=replace(recording, turns=list(_without_repeats(recording.turns)), command=[], cwd=""),
    )


def without_spare_context(recording: Recording) -> Recording:
    """Drop the neighbouring runs' calls, if a command that is asked only this run's question would make none."""
    turns = [each for each in recording.turns if not each.context]
    runs = [each for each in recording.runs if not each.context]
    has_history = any(part.role in ("assistant", "call", "result") for turn in turns[:1] for part in turn.asked)
    if has_history or any(each.context and each.question in ("", runs[0].question) for each in recording.runs):
        return recording
    return replace(recording, turns=turns, tools=[each for each in recording.tools if not each.context], runs=runs)


def _questions(runs: Sequence[StoredRun], recording: Recording) -> Iterator[str]:
    """Yield the runs' questions, after those of the earlier turns that the first run's prompt repeats."""
    known = {runs[0].question(), *(run.question for run in recording.runs if run.context)}
    prompt = next((turn.asked for turn in recording.turns if not turn.context), [])
    yield from [part.text for part in prompt if part.role == "user" and part.text in known][:-1]
    unanswered = None  # One question may take several traces.
    for stored in runs:
        if (question := stored.question()) and question != unanswered:
            yield question
        unanswered = None if stored.run.answer_span else question or unanswered


def _without_repeats(turns: list[RecordedCall]) -> Iterator[RecordedCall]:
    """Strip repeated history from each turn, so that the file grows linearly with the conversation."""
    before: list[Part] = []
    for turn in turns:
        new = turn.asked[len(before) :]
        follows = before and turn.asked[: len(before)] == before and new and new[0].role not in ("user", "result")
        yield replace(turn, asked=[part for part in before if part.role == "system"] + new) if follows else turn
        before = turn.asked


def _unsupported_figures(answer: str, recording: Recording) -> list[str]:
    read = {part.text for turn in recording.turns for part in turn.asked if part.role != "assistant"}
    claims, sources = claims_in(answer), read | {use.result or "" for use in recording.tools}
    wanted = {key for claim in claims for key in claim.keys}
    backed = wanted.intersection(key for text in sources for key in backed_keys(text))
    return [claim.written for claim in claims if backed.isdisjoint(claim.keys)]
