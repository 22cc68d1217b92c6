"""Estimates what filled each model call's context window, and detects dropped history.

A call's total comes from the provider. Its split into sections is estimated from message lengths.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from capybara_collector.pipeline.model import Message, Step
from capybara_collector.store.queries.stored_run import StoredRun

if TYPE_CHECKING:
    from capybara_collector.analysis.calls.conversations import Conversation

UNRECORDED = "unrecorded"  # billed, but in no message that the trace holds
SECTIONS = ("system", "tools", "history", "results", UNRECORDED)
_SECTION_OF = {"system": "system", "tools": "tools", "result": "results", "document": "results"}
CHARACTERS_PER_TOKEN = 4
_MEDIA_CHARACTERS = 4000  # an image's tokens do not follow from the length of its base64
_ACCOUNTED_FOR = 0.6  # an estimate that comes to this much of the total is taken to explain all of it
_MIN_SHRINK = 0.1  # a window that shrinks by more than this has dropped something


class Window(NamedTuple):
    """The size and makeup of one model call's context window."""

    step: Step
    conversation: int  # from 1; each agent has its own
    tokens: int
    estimated: bool  # the call reported no usage
    sections: dict[str, int]  # tokens for each of `SECTIONS`
    dropped_tokens: int  # by how much it is smaller than the turn that it goes on from
    dropped_messages: int  # how many of that turn's messages it lacks

    @property
    def dropped(self) -> bool:
        return bool(self.dropped_tokens or self.dropped_messages)


class _PreviousTurn(NamedTuple):
    """What is remembered about a turn in order to estimate the next one's window."""

    tokens: int
    characters: Counter[str]  # of its window and its reply
    unrecorded: int
    said: frozenset[bytes]
    opened: bool


def section_of(role: str) -> str:
    return _SECTION_OF.get(role, "history")


def windows(stored: StoredRun) -> list[Window]:
    """Return a window for each model call with recorded input or usage, in time order."""
    from capybara_collector.analysis.calls.conversations import conversations  # slow to import

    numbered = enumerate(conversations(stored.run), 1)
    found = (window for number, each in numbered for window in _windows(stored, each, number))
    return sorted(found, key=lambda window: window.step.start)


def _windows(stored: StoredRun, conversation: "Conversation", number: int) -> Iterator[Window]:
    # Logs and span files hold only each turn's new messages, never the model's own earlier words.
    is_whole = any(turn.roles & {"assistant", "call"} for turn in conversation.turns)
    last: _PreviousTurn | None = None
    by_instructions: dict[tuple[bytes, ...], _PreviousTurn] = {}
    for turn in conversation.turns:
        step, inputs = turn.step, stored.inputs(turn.step.span)
        reported = step.usage.input if step.usage else 0
        instructions = tuple(message.body.key for message in inputs if message.role == "system")
        # A side call, such as for a title, may come between two turns. It is recognised by its system prompt.
        alike = by_instructions.get(instructions) if is_whole or turn.opens else None
        before = alike or (None if turn.opens else last)
        if before and turn.opens and before.opened:
            before = None  # independent calls in a batch, not a conversation restarted from a summary
        shrink = before.tokens - reported if before and 0 < reported < before.tokens * (1 - _MIN_SHRINK) else 0

        characters = _characters(inputs)
        if before and not (is_whole or turn.opens or shrink):
            restated = {name: characters[name] for name in ("system", "tools") if characters[name]}
            characters = Counter({**(before.characters + characters), **restated})
        estimate = -(-characters.total() // CHARACTERS_PER_TOKEN)
        if not (tokens := reported or estimate):
            continue
        unrecorded = tokens - estimate if estimate < tokens * _ACCOUNTED_FOR else 0
        # What was missing at the start, such as instructions that no log holds, stays; the growth is the messages'.
        if before and estimate and not shrink and estimate >= (tokens - before.unrecorded) * _ACCOUNTED_FOR / 2 > 0:
            unrecorded = before.unrecorded

        said = frozenset(m.body.key for m in inputs if m.role not in ("system", "tools", "thinking"))
        lost = len(before.said - said) if before and is_whole and said else 0
        yield Window(step, number, tokens, not reported, _split_tokens(tokens, unrecorded, characters), shrink, lost)
        reply = Counter[str]() if is_whole else _characters(stored.outputs(step.span))
        last = by_instructions[instructions] = _PreviousTurn(tokens, characters + reply, unrecorded, said, turn.opens)


def _characters(messages: Iterable[Message]) -> Counter[str]:
    counts = Counter[str]()
    for message in messages:
        length = _MEDIA_CHARACTERS if message.role == "media" else len(message.body.text or "")
        counts[section_of(message.role)] += length
    return counts


def _split_tokens(tokens: int, unrecorded: int, characters: Counter[str]) -> dict[str, int]:
    total = characters.total() or 1
    sections = {name: (tokens - unrecorded) * characters[name] // total for name in SECTIONS} | {UNRECORDED: unrecorded}
    sections[max(SECTIONS, key=characters.__getitem__)] += tokens - sum(sections.values())
    return sections
