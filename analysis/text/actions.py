"""The kinds of action in `actions.toml`, as bits of a mask, and the words that name them."""

import tomllib
from collections.abc import Iterable
from importlib.resources import files

KINDS: dict[str, dict[str, str]] = tomllib.loads(files(__package__).joinpath("actions.toml").read_text("utf-8"))
BITS = {kind: 1 << position for position, kind in enumerate(KINDS)}


def _by_word(*lists: str) -> dict[str, int]:
    masks: dict[str, int] = {}
    for kind, entry in KINDS.items():
        for word in " ".join(entry[name] for name in lists).split():
            masks[word] = masks.get(word, 0) | BITS[kind]
    return masks


VERBS = _by_word("verbs")
RELATED = _by_word("verbs", "also")


def kinds_of(words: Iterable[str], masks: dict[str, int] = VERBS) -> int:
    """The kinds of action that these lower-case words name."""
    found = 0
    for word in masks.keys() & words:
        found |= masks[word]
    return found


def mask_of(*kinds: str) -> int:
    return sum(BITS[kind] for kind in kinds)


def names_of(mask: int) -> list[str]:
    return [kind for kind, bit in BITS.items() if mask & bit]
