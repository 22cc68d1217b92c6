"""`loop`: the same call, or a short cycle of calls, repeats with the same arguments."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Annotated

import msgspec
from pydantic import Field

from capybara_collector.analysis.calls.conversations import WORDING, conversations
from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.analysis.detector import Detector, DetectorSettings, Flag
from capybara_collector.analysis.run import Run
from capybara_collector.analysis.signals import IDENTITY, BodySignal, Reading

_EVIDENCE = 8
_CUT_OFF = 100  # characters: unclosed JSON this long was truncated, and the missing parts may differ
_WITHHELD = re.compile(r"|\*+|[_\[<]+(?:redacted|masked|hidden|omitted|filtered|scrubbed).{0,40}", re.IGNORECASE)
_canonical = msgspec.json.Encoder(order="sorted").encode


def _arguments(reading: Reading) -> int | None:
    if (value := reading.json) is not None:
        return reading.lens.hash(_canonical(value))
    text = reading.text.strip()
    if _WITHHELD.fullmatch(text) or (len(text) > _CUT_OFF and text[0] == "{" and text[-1] != "}"):
        return None
    return reading.lens.hash(text)


# A hash of a call's arguments that ignores key order and whitespace.
ARGUMENTS = BodySignal("args", ("call",), _arguments)


def request_of(call: ToolCall) -> Hashable:
    """A key that is equal for calls with the same tool and arguments. Calls without recorded arguments never match."""
    arguments = ARGUMENTS.of(call.arguments)
    return (call.tool, arguments) if arguments else id(call)


class LoopSettings(DetectorSettings):
    repeats: Annotated[int, Field(ge=2)] = 4
    """How many times in a row a call or cycle must be made."""
    longest_cycle: Annotated[int, Field(ge=1, le=20)] = 3
    """The most calls that a cycle may have."""


class Loop(Detector[LoopSettings]):
    settings_type = LoopSettings
    signals = (ARGUMENTS, WORDING)

    def judge(self, run: Run) -> Iterator[Flag]:
        if len(run.tool_calls) - len(set(map(request_of, run.tool_calls))) < self.settings.repeats - 1:
            return
        for conversation in conversations(run):
            for calls in conversation.calls_by_user_turn():
                requests = list(map(request_of, calls))
                reported: set[Hashable] = set()
                for start, end, period in cycles(requests, self.settings):
                    cycle = requests[start : start + period]
                    flag = _flag(calls[start:end], period)
                    # A loop that resumes after a break is reported once.
                    if reported.isdisjoint(cycle):
                        yield flag
                    if not flag.severity:
                        reported.update(cycle)


def cycles(requests: Sequence[Hashable], settings: LoopSettings) -> Iterator[tuple[int, int, int]]:
    """The start, end and period of each stretch that repeats itself."""
    periods = range(1, settings.longest_cycle + 1)
    streaks = dict.fromkeys(periods, 0)
    floor = end = 0
    while end < len(requests):
        for period in periods:
            repeats = end - period >= floor and requests[end] == requests[end - period]
            streaks[period] = streaks[period] + 1 if repeats else 0
            if streaks[period] == period * (settings.repeats - 1):
                start = end + 1 - period * settings.repeats
                while end + 1 < len(requests) and requests[end + 1] == requests[end + 1 - period]:
                    end += 1
                floor, streaks = end + 1, dict.fromkeys(periods, 0)
                yield start, floor, period
                break
        end += 1


def _flag(calls: list[ToolCall], period: int) -> Flag:
    tools = [call.tool for call in calls[:period]]
    rounds = len(calls) // period
    if period == 1:
        summary = f"{tools[0]} was called {rounds} times in a row with the same arguments"
    else:
        summary = f"the cycle {' → '.join(tools)} ran {rounds} times in a row with the same arguments"
    failing = all(call.failed for call in calls)
    polling = not failing and _results_change(calls, period)
    if failing or polling:
        summary += ", and failed each time" if failing else "; its results change, so it may be polling"
    # Sorted, so that the fingerprint does not depend on where the cycle was entered.
    rule = "+".join(sorted(tools)) if period > 1 else ""
    evidence = [call.step for call in calls[1 : _EVIDENCE + 1]]
    return Flag(calls[0].step, summary, min(tools), rule, evidence, "note" if polling else None)


def _results_change(calls: list[ToolCall], period: int) -> bool:
    """Whether the results changed in most rounds or in the last one, which suggests polling."""
    results = [IDENTITY.of(call.result) for call in calls]
    changes = [old != new for old, new in zip(results, results[period:], strict=False) if old and new]
    return any(changes[-period:]) or 2 * period * sum(changes) > len(changes)
