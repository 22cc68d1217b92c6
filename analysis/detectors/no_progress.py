"""`no_progress`: the model keeps giving the same substantial answer, and learns nothing in between."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field
from xxhash import xxh3_128_digest

from ...pipeline.model import Cue
from ..conversations import Conversation, Turn, conversations
from ..detector import Detector, DetectorSettings, Flag
from ..run import Run
from ..signals import IDENTITY, BodySignal, Reading
from .loop import ARGUMENTS, request_of

_SUBSTANTIAL = 40  # bytes
_REACH = 4  # turns: an answer that comes back later than this is not a repeat
_EVIDENCE = 8


def _wording(reading: Reading) -> int | None:
    text = reading.text.encode()
    if reading.role == "assistant" and len(text.strip()) < _SUBSTANTIAL:
        return None
    return reading.lens.hash(xxh3_128_digest(text.translate(None, b" \t\r\n")))


# Equal for texts that differ only in spacing. A short answer has none.
WORDING = BodySignal("words", ("assistant", "user"), _wording)


def wording_of(cues: list[Cue], role: str) -> tuple[int, ...]:
    return tuple([wording for cue in cues if cue.role == role and (wording := cue.signals.get(WORDING.name))])


class NoProgressSettings(DetectorSettings):
    repeats: Annotated[int, Field(ge=2)] = 3
    """On how many turns the answer must be given."""


class NoProgress(Detector[NoProgressSettings]):
    settings_type = NoProgressSettings
    signals = (WORDING, ARGUMENTS)

    def judge(self, run: Run) -> Iterator[Flag]:
        said = [cue for call in run.llm_calls for cue in call.step.outputs if cue.role == "assistant"]
        if len(said) < self.settings.repeats:
            return
        for conversation in conversations(run):
            told = -1
            for streak in _streaks(conversation):
                # Two answers that take turns are one standstill.
                if len(streak) >= self.settings.repeats and streak[0] > told:
                    told = streak[-1]
                    first, *rest = (conversation.turns[position].step for position in streak)
                    summary = f"{first.model or 'the model'} gave the same answer on {len(streak)} turns"
                    yield Flag(first, summary, evidence=rest[:_EVIDENCE])


def _streaks(conversation: Conversation) -> list[list[int]]:
    """The positions of the turns that gave one answer, for each answer and each stretch without news."""
    turns = conversation.turns
    streaks: list[list[int]] = []
    latest: dict[tuple[int, ...], list[int]] = {}
    known: set[int | None] = set()
    for position, turn in enumerate(turns):
        if answer := wording_of(turn.step.outputs, "assistant"):
            streak = latest.get(answer)
            if streak and position - streak[-1] <= _REACH and _is_stuck(turns[streak[-1]], turn):
                streak.append(position)
            else:
                latest[answer] = [position]
                streaks.append(latest[answer])
        results = {IDENTITY.of(call.result) for call in turn.calls if not call.failed}
        if None in results or not results <= known:
            known |= results
            latest.clear()
    return streaks


def _is_stuck(before: Turn, turn: Turn) -> bool:
    if turn.step.start < before.step.end:
        return False  # samples taken side by side
    if turn.opens and wording_of(turn.step.inputs, "user") != wording_of(before.step.inputs, "user"):
        return False  # another question, asked afresh
    # The same words with the same calls are for `loop` to judge.
    return not turn.calls or list(map(request_of, turn.calls)) != list(map(request_of, before.calls))
