"""Reads whether a reply says that the model cannot do the task, or needs more from the user first."""

from typing import Literal

from capybara_collector.analysis.text.pattern_set import PatternSet, precompiled
from capybara_collector.analysis.text.phrases import lists_in, literals_of, plain

_OPENING = 260  # characters: later in a long reply, such words are a caveat to an answer
_SHORT_REPLY = 600


def inability_in(reply: str) -> Literal["gave_up", "request"] | None:
    """Whether the reply opens by saying that it cannot, or is short and asks for what is missing."""
    is_short = len(reply) <= _SHORT_REPLY
    search, kinds = _lexicon()
    found = {kinds[index] for index, _ in search(plain(reply if is_short else reply[:_OPENING]))}
    if "cannot" in found and "harmless" not in found:
        return "gave_up"
    return "request" if is_short and "request" in found and "offer" not in found else None


@precompiled
def _lexicon() -> tuple[PatternSet, list[str]]:
    kinds = {literal: kind for kind, listed in lists_in("inability.toml") for literal in literals_of(listed)}
    return PatternSet(tuple(kinds), literal=True), list(kinds.values())
