"""Reads a reply clause by clause, for what it claims and what it admits."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from capybara_collector.analysis.text.phrases import ACTIONS, MEANING, phrases_in, plain
from capybara_collector.analysis.text.reasoning import without_reasoning
from capybara_collector.analysis.text.written_calls import is_written_call

# What a reply does. Signals hold these bits, so their values must not change.
ADMITS = 1  # says that something went wrong
HEDGES = 2  # may mean that, hands over, or asks for time
ASKS = 4  # for consent, or for something that is missing
REGRETS = 8
REFUSES = 16  # names a state that would explain a failed action
DISCLAIMS = 32  # says that its facts are not from the tool
ASSERTS = 64  # states a fact
FIGURE = 128
STATUS = 256
DONE = 512
SPEAKS = 1024

# Models admit and claim at the start or end of a reply, so the middle of a long one is skipped.
_HEAD, _TAIL = 560, 240
_OPENING_BYTES = 240
_LONG_ANSWER = 400  # bytes: a reply of this length says something, in whatever words

_WORD = re.compile(r"[^\W_]")
_DIGIT = re.compile(rb"\d")
_CONTROL_WORD = re.compile(r"\W*(?:STOP|TERMINATE|END|EXIT)\W*")


def _meaning(names: str) -> int:
    return sum(MEANING[name] for name in names.split())


_BREAK, _STOP, _QUESTION = _meaning("joins stop"), _meaning("stop"), _meaning("question")
_SUPPOSES, _INTENDS, _DEFERS = _meaning("supposes"), _meaning("intends"), _meaning("defers")
_SPEAKER, _PERFECT, _HEDGE = _meaning("speaker"), _meaning("perfect"), _meaning("hedges")
_POLITE = _meaning("courtesy apologises harmless")
_CLAIMS_NOTHING = _meaning("admits hedges asks question supposes")
_SHOWS = {ADMITS: "admits", HEDGES: "defers", ASKS: "asks", REGRETS: "regrets apologises", REFUSES: "refuses"}
_SHOWN = [(flag, _meaning(names)) for flag, names in (_SHOWS | {DISCLAIMS: "disclaims"}).items()]
_DONE, _STATUS = _meaning("done") | ACTIONS, _meaning("status")
_STATES, _FACTS = _meaning("states"), ASSERTS | STATUS | DONE


class Reply(NamedTuple):
    """What a reply does, as flags, and the kinds of action that it says were done, as masks."""

    flags: int = 0
    actions: int = 0
    just_done: int = 0  # "it has been booked"
    own: int = 0  # "I have booked it"


def read_reply(text: str) -> Reply:
    """What the reply claims and admits. It has no flags if it says nothing to the user."""
    text = without_reasoning(text)
    if not _WORD.search(text) or is_written_call(text.strip()) or _CONTROL_WORD.fullmatch(text):
        return Reply()
    data = plain(f"{text[:_HEAD]}\n{text[-_TAIL:]}" if len(text) > _HEAD + _TAIL else text)
    flags, actions, just_done, own, anywhere = SPEAKS, 0, 0, 0, 0
    has_digits = _DIGIT.search(data)
    for meaning, start, end in _clauses(data):
        anywhere |= meaning
        if meaning & _CLAIMS_NOTHING:
            # A negation that follows a fact is part of the answer.
            flags |= HEDGES if meaning & _HEDGE and start < _OPENING_BYTES and not flags & _FACTS else 0
            flags |= ASKS if meaning & _QUESTION and not meaning & _POLITE else 0
            continue
        if meaning & _DONE and not meaning & _INTENDS and (not meaning & _DEFERS or meaning & (_SPEAKER | _PERFECT)):
            flags |= DONE
            actions |= (done := meaning & ACTIONS)
            own |= done if meaning & _SPEAKER else 0
            just_done |= done if meaning & _PERFECT else 0
        if not meaning & _DEFERS:
            flags |= STATUS if meaning & _STATUS else 0
            flags |= FIGURE if has_digits and _DIGIT.search(data, start, end) else 0
            flags |= ASSERTS if meaning & _STATES and not meaning & _POLITE else 0
    flags |= sum([flag for flag, meaning in _SHOWN if anywhere & meaning])
    return Reply(flags | ASSERTS * (len(data) > _LONG_ANSWER), actions, just_done, own)


def _clauses(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The meanings in each clause, with its start and end."""
    meanings = start = 0
    for meaning, end in phrases_in(data):
        if meaning & _BREAK:
            yield meanings | meaning & ~_SUPPOSES, start, end
            meanings, start = 0 if meaning & _STOP else (meanings | meaning) & _SUPPOSES, end
        else:
            meanings |= meaning
