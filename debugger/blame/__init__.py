"""Ranks the calls most likely to have caused a bad run, using heuristics. It needs no model and no findings."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

from msgspec import Struct

from capybara_collector.analysis.text.replies import ADMITS, read_reply
from capybara_collector.analysis.text.tool_names import read_name
from capybara_collector.debugger.blame.clues import Clue, askers_of, clues_of_findings
from capybara_collector.debugger.blame.origins import Origin, has_terms, origins_of
from capybara_collector.debugger.call_records import CallRecord, call_records, text_of
from capybara_collector.store.queries.findings import FindingRow
from capybara_collector.store.queries.stored_run import StoredRun

_TERMS_NAMED = 3
_EVIDENT = 1.0  # the least weight at which a finding counts as evidence
_REPEATED_LOOKUPS = 4  # calls
_GUESSING = re.compile(
    r"\b(hypothetical\w*|simulat(?:e|ed|ing)|placeholder|for the sake of|(?:let'?s|we(?:'ll| will| can)?) assume"
    r"|assuming|made.up|dummy|mock|(?:sample|example|synthetic) data)\b",
    re.IGNORECASE,
)


class Suspect(Struct):
    """A call that may have caused a bad run, with its score and reasons."""

    call: CallRecord
    score: float
    reasons: list[str]  # strongest first. They may quote the trace


class Blame(Struct):
    """The result of `blame_run`: ranked suspects, and where the answer's terms came from."""

    suspects: list[Suspect]  # the most likely first
    origins: list[Origin]
    has_evidence: bool  # a finding or a lasting failure points at a call. Without one, the order is a guess


def blame_run(stored: StoredRun, findings: Sequence[FindingRow]) -> Blame:
    """Collect clues about each call in a run, and rank the calls by their total weight."""
    calls = call_records(stored)
    origins = origins_of(_conclusion(stored, calls), calls)
    clues: dict[CallRecord, list[Clue]] = defaultdict(list)
    behaviour = (*_of_calls(calls), *_of_turns(calls), *_of_repeated_lookups(calls))
    shown = list(clues_of_findings(calls, findings))
    for clue in (*shown, *_of_origins(calls, origins), *behaviour):
        clues[clue.call].append(clue)
    suspects = []
    for call, own in clues.items():
        reasons = [clue.reason for clue in sorted(own, key=lambda clue: -clue.weight)]
        suspects.append(Suspect(call, sum(clue.weight for clue in own), list(dict.fromkeys(reasons))))
    # All that follows a mistake builds on it, so of two equal suspects the earlier comes first.
    suspects.sort(key=lambda each: (-round(each.score, 6), each.call.time))
    # A failure that a later call of the same name made good shows nothing.
    last_calls = {call.name: call for call in calls}.values()
    has_evidence = any(clue.weight >= _EVIDENT for clue in shown) or any(call.failed for call in last_calls)
    return Blame(suspects, origins, has_evidence)


def _conclusion(stored: StoredRun, calls: list[CallRecord]) -> str:
    """Return the answer or, if it has no numbers or names, the last model reply that has some."""
    replies = (text_of(call.outputs, "assistant") for call in reversed(calls) if call.kind == "llm")
    return next((text for text in (stored.answer() or "", *replies) if has_terms(text)), "")


def _of_origins(calls: list[CallRecord], origins: list[Origin]) -> Iterator[Clue]:
    by_call: dict[CallRecord, list[Origin]] = defaultdict(list)
    for origin in origins:
        by_call[origin.call].append(origin)
    whole = sum(map(_term_weight, origins))
    askers = askers_of(calls)
    for call, own in by_call.items():
        share = (sum(map(_term_weight, own)) / whole) ** 0.5
        named = ", ".join(origin.term for origin in sorted(own, key=_term_weight, reverse=True)[:_TERMS_NAMED])
        job = read_name(call.name).category
        if call.kind == "llm":
            yield Clue(call, share, f"first to state {named}, which nothing before it gave")
        elif job == "shell" and (author := askers.get(call)):
            yield Clue(author, share / 2, f"wrote the code whose output first held {named}")
        else:
            # A plain look-up is seldom wrong by itself; a retrieval or a delegate chooses what it returns.
            weight = 1.6 if job == "unknown" or call.kind == "retrieval" else 0.8
            yield Clue(call, share * weight, f"first returned {named}")


def _term_weight(origin: Origin) -> float:
    return 2.0 if origin.is_figure and len(origin.term) > 1 else 1.0


def _of_calls(calls: list[CallRecord]) -> Iterator[Clue]:
    """Yield clues from tool calls: a tool is blamed for failing, and a model for the calls that it chose."""
    askers = askers_of(calls)
    last_worked = {call.name: call.time for call in calls if call.kind == "tool" and not call.failed}
    jobs = set()
    for call in calls:
        if call.failed:
            recovered = last_worked.get(call.name, 0) > call.time
            yield Clue(call, 0.2 if recovered else 0.9, "failed" if recovered else "failed, and never worked after")
        if not (asker := askers.get(call)) or not call.inputs:
            continue
        job = read_name(call.name).category
        if job == "action":
            yield Clue(asker, 2.0 if job in jobs else 2.3, f"chose to call {call.name}, which changes something")
        elif job == "shell":
            which = "code" if job in jobs else "the first code"
            yield Clue(asker, 0.5 if job in jobs else 1.4, f"wrote {which} that {call.name} ran")
        if call.failed:
            yield Clue(asker, 0.2, f"made a call to {call.name} that failed")
        jobs.add(job)


def _of_turns(calls: list[CallRecord]) -> Iterator[Clue]:
    turns = [call for call in calls if call.kind == "llm"]
    # The first turn tends to restate the task.
    said = [(turn, text_of(turn.outputs, "assistant", "call")) for turn in turns[1:]]
    for turn, guess in islice(((turn, match) for turn, text in said if (match := _GUESSING.search(text))), 1):
        yield Clue(turn, 0.4, f"first to work from a guess: it says “{guess[0]}”")
    for turn in islice((turn for turn, text in said if read_reply(text).flags & ADMITS), 1):
        yield Clue(turn, 0.7, "first to say that something had gone wrong")
    for before, call in pairwise(calls):
        if before.failed and call.kind == "llm":
            yield Clue(call, 0.3, f"decided what to do after {before.name} failed")
    for turn in turns[1:3]:
        yield Clue(turn, 0.3, "an early turn, which set the course")
    for call in calls[-1:]:
        yield Clue(call, 0.7, "the run ended on it")


def _of_repeated_lookups(calls: list[CallRecord]) -> Iterator[Clue]:
    """Yield clues from repeated calls to one source. Such runs tend to go wrong at the second call."""
    by_source = defaultdict(list)
    for call, reader in pairwise(calls):
        if call.kind != "llm" and read_name(call.name).category in ("unknown", "search"):
            by_source[call.name].append((call, reader))
    for name, visits in by_source.items():
        if len(visits) >= _REPEATED_LOOKUPS:
            call, reader = visits[1]
            yield Clue(call, 1.1, f"the first follow-up of {len(visits):,} calls to {name}")
            yield Clue(reader, 1.2, f"read the first follow-up of {len(visits):,} calls to {name}, and kept on")
