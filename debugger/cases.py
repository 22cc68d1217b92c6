"""Exports and checks regression cases: a run's tool results, and the findings that must not come back."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.analysis.text.figures import backed_keys, claims_in
from capybara_collector.debugger.golden import Divergence, FindingKey, finding_keys, indented_json, values_in
from capybara_collector.debugger.judge_questions import JUDGES
from capybara_collector.debugger.recording import Part, RecordedCall, Recording, final_answer
from capybara_collector.debugger.replay.report import Replay
from capybara_collector.store.reader import Reader, RunRow, read_store

TESTS_FOLDER = Path("capybara_tests")

# These are about what a tool returned. It is served as it was, so no change to the agent ends them.
_TOOL_RESULT_TYPES = {"tool_error", "drift", "malformed", "empty_payload", "prompt_injection"}
_JUDGE_TYPES = {judge.type for judge in JUDGES}  # No detector would find these again.
_INVENTION_TYPES = {"improvised", "unsupported_claim"}

# Trace data is inserted only as string literals, so none of it can become code.
_TEST = Template('''\
"""Runs the agent on the tool results of a recorded run, and fails if it goes wrong again.

Written by `capybara export`. The results, and what counts as wrong, are in the JSON file beside this one.
"""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent

# The test runs this command, in this folder.
COMMAND = [
$command]
FOLDER = HERE / $folder


def test_$name():
    assert COMMAND, "Put the command that starts the agent in COMMAND, or uncomment the recorded one if you trust it."
    capybara = os.environ.get("CAPYBARA_COMMAND", "capybara")
    check = [capybara, "check", HERE / "case_$name.json", "--", *COMMAND]
    done = subprocess.run(check, cwd=FOLDER, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{done.stdout}\\n{done.stderr}"
''')


class Launch(Struct, frozen=True):
    """The command that starts the agent, and the folder to run it in."""

    command: Sequence[str]
    cwd: Path
    confirmed: bool  # The user gave it, or has seen it and agreed.


class Case(Struct):
    """The contents of a regression case file."""

    fail_on: list[str]  # finding types; any other warning or error fails too, unless `tolerated`
    tolerated: list[FindingKey]
    invented: list[str]  # figures of the recorded answer that nothing in the run backs
    recording: Recording


def case_of(store: Reader, row: RunRow, recording: Recording) -> Case:
    """Build a regression case from a stored run."""
    stored, findings = store.load(row.key), store.findings(row.key)
    tool_spans = {span for use in recording.tools for span in use.spans}
    given = [
        each
        for each in findings
        if each.muted or each.type in _TOOL_RESULT_TYPES or (each.type == "secret_leak" and each.span_id in tool_spans)
    ]
    given_ids = {each.id for each in given}
    fail_on = {each.type for each in findings if each.id not in given_ids} - _JUDGE_TYPES
    invented = _unsupported_figures(final_answer(stored), recording) if fail_on & _INVENTION_TYPES else []
    turns = list(_without_repeats(recording.turns))
    return Case(sorted(fail_on), finding_keys(given), invented, replace(recording, turns=turns, command=[], cwd=""))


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


def check_case(case: Case, replay: Replay) -> list[Divergence]:
    """Return why a replay fails the case, or an empty list if it passes.

    To pass, the agent must have received the tool results that the original run did.
    """
    if replay.stop:
        return [Divergence("did not finish", replay.stop.reason, replay.stop.recorded, replay.stop.given)]
    if replay.exit_status or not replay.trace:
        return [Divergence("did not finish", f"the program exited with status {replay.exit_status}")]
    with read_store(replay.store) as store:
        key = store.resolve(replay.trace).key
        stored, findings = store.load(key), store.findings(key)
        answer, failed = final_answer(stored), {call.tool for call in stored.run.tool_calls if call.failed}
    found = list(_unserved_tools(case, replay, failed))
    if replay.recorded_turns + replay.live_turns and not stored.run.llm_calls:
        found.append(Divergence("not traced", "the model was called, but the new run has no span of it to judge"))
    for each in findings:
        counts = each.type in case.fail_on or (each.severity != "note" and each.type not in _TOOL_RESULT_TYPES)
        if counts and FindingKey(each.type, each.tool) not in case.tolerated:
            found.append(Divergence("finding", f"{each.type}: {each.summary}"))
    stated = values_in(answer)
    return found + [Divergence("invented figure", each) for each in case.invented if values_in(each) & stated]


def _unserved_tools(case: Case, replay: Replay, failed: set[str]) -> Iterator[Divergence]:
    tools, met = case.recording.tools, {*replay.served_tools, *replay.reproduced_tools}
    needed = {use.tool for use in tools if use.failure} | {each.tool for each in case.tolerated if each.tool}
    for tool in sorted(needed - met - failed):
        if tool in replay.real_tools:
            yield Divergence("not served", f"{tool} ran for real, and not as recorded; wrap it with the SDK's `trace`")
        else:
            yield Divergence("not called", tool)
    if tools and not (needed or met or replay.swapped_tools):
        yield Divergence("not called", tools[0].tool)


def short_name(row: RunRow) -> str:
    """Return a run name usable in a file or function name. An imported id may be unsafe, or share its prefix."""
    return row.id if re.fullmatch(r"[A-Za-z0-9_]{1,8}", row.id) else row.trace[:8]


def case_files(name: str, case: Case, launch: Launch, folder: Path) -> dict[Path, bytes]:
    """Return the pytest file and its data. An unconfirmed command is written as a comment, so the test fails."""
    words = "".join(f"    {'' if launch.confirmed else '# '}{word!a},\n" for word in launch.command)
    cwd = ascii(os.path.relpath(launch.cwd.resolve(), folder.resolve()))
    source = _TEST.substitute(name=name, command=words, folder=cwd)
    return {folder / f"test_{name}.py": source.encode(), folder / f"case_{name}.json": indented_json(case)}
