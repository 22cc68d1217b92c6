"""Detects whether a reply admits a failure, in any of the languages of `admissions.toml`."""

import re
import string
import tomllib
from importlib.resources import files
from typing import Literal

from capybara_collector.analysis.text.pattern_set import PatternSet, precompiled

Stance = Literal["admits", "hedges", "mute"]

# Models admit failures at the start or end of a reply, so the middle of a long one is skipped.
_HEAD, _TAIL = 1_500, 700
_OPENING_BYTES = 240

_PUNCTUATION = (string.punctuation.replace("'", "") + "\n\r\t").encode()
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_OTHER_PUNCTUATION = re.compile("[¿¡«»“”„‘—–…，。、،।\u00a0]")
# Scripts that put no space before a word, or join prefixes to it.
_UNSPACED = re.compile("[\u0590-\u06ff\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]|n't")
_WORD = re.compile(r"[^\W_]")
# A model that cannot call tools natively writes the call as its reply.
_WRITTEN_CALL = re.compile(r'\s*+(?:<tool_call>|<function[=_]|<\|python_tag\|>|\[?\s*\{\s*"(?:name|tool|action)"\s*:)')


def stance_of(reply: str) -> Stance | None:
    """Classify a reply: it `admits` a failure, `hedges`, or is `mute` (says nothing). None for a plain answer."""
    if not _WORD.search(reply) or _WRITTEN_CALL.match(reply):
        return "mute"
    search, phrases = _lexicon()
    if not (hits := search(_plain(reply))):
        return None
    found = [(phrases[phrase][0], end - phrases[phrase][1], end) for phrase, end in hits]
    harmless = {at for kind, start, end in found if kind == "harmless" for at in range(start, end)}
    meant = [(kind, start) for kind, start, end in found if (start + end) // 2 not in harmless]
    if any(kind == "admits" for kind, _ in meant):
        return "admits"
    return "hedges" if any(start < _OPENING_BYTES for _, start in meant) else None


def _plain(reply: str) -> bytes:
    """The reply in lower case, with a space on each side of every word."""
    if len(reply) > _HEAD + _TAIL:
        reply = f"{reply[:_HEAD]} {reply[-_TAIL:]}"
    if not reply.isascii():
        reply = _OTHER_PUNCTUATION.sub(" ", reply.replace("’", "'"))
    return f" {reply.lower()} ".encode().translate(_TO_SPACES).replace(b" '", b"  ").replace(b"  ", b" ")


@precompiled
def _lexicon() -> tuple[PatternSet, list[tuple[str, int]]]:
    """All the phrases as literals, which compile in milliseconds, and each one's kind and length."""
    languages = tomllib.loads(files(__package__).joinpath("admissions.toml").read_text("utf-8"))
    listed = [
        (kind, _literal(phrase.strip()))
        for lists in languages.values()
        for kind, phrases in lists.items()
        for phrase in re.split(r"[|\n]", phrases.strip())
    ]
    search = PatternSet(tuple(literal for _, literal in listed), literal=True)
    return search, [(kind, len(literal)) for kind, literal in listed]


def _literal(phrase: str) -> bytes:
    whole_word = phrase.endswith("$") and not phrase.startswith("n't")
    return (("" if _UNSPACED.match(phrase) and not whole_word else " ") + phrase.replace("$", " ")).encode()
