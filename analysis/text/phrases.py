"""Finds the phrases of `admissions.toml`, `replies.toml` and `actions.toml` in a reply, in one pass."""

import re
import string
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from itertools import product

from capybara_collector.analysis.text.actions import BITS, KINDS
from capybara_collector.analysis.text.pattern_set import PatternSet, precompiled

_LISTS = (
    "admits hedges harmless apologises regrets courtesy defers asks disclaims refuses done status states "
    "supposes intends speaker subject perfect joins question stop"
)
# A phrase's meaning is a mask. Its low bits are kinds of action, and these are the rest.
ACTIONS = (1 << len(BITS)) - 1
MEANING = {name: 1 << position for position, name in enumerate(_LISTS.split(), len(BITS))}
_SUBJECT, _SPEAKER = MEANING["subject"], MEANING["speaker"]

_PUNCTUATION = (string.punctuation.replace("'", "").replace("?", "") + "\r\t").encode()
_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_MARKS = {b"\n": MEANING["stop"], b"\1": MEANING["joins"], b"?": MEANING["stop"] | MEANING["question"]}
_PLAIN_MARKS = {"’": "'", "？": "?", "؟": "?"} | dict.fromkeys("¿¡«»“”„‘…\u00a0", " ")
_PLAIN_MARKS |= dict.fromkeys("。！।；", ". ") | dict.fromkeys("，、،—–", ", ")
_OTHER_MARKS = re.compile(f"[{''.join(_PLAIN_MARKS)}]")
_BREAKS = ((b"\n", b" \n "), (b"?", b" ? "), (b". ", b" \n "), (b"!", b" \n "), (b"; ", b" \n "), (b", ", b" \1 "))
# Scripts that put no space before a word, or join prefixes to it.
_UNSPACED = re.compile("[\u0590-\u06ff\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]|n't|'")


def plain(text: str) -> bytes:
    """The text in lower case, with a space on each side of every word, and one byte for each break between clauses."""
    if not text.isascii():
        text = _OTHER_MARKS.sub(lambda mark: _PLAIN_MARKS[mark[0]], text)
    data = f" {text.lower()}\n".encode(errors="replace")
    for mark, spaced in _BREAKS:
        data = data.replace(mark, spaced)
    return data.translate(_TO_SPACES).replace(b" '", b"  ").replace(b"  ", b" ")


def phrases_in(data: bytes) -> list[tuple[int, int]]:
    """The meaning and end of each phrase and break in a `plain` text, in order, less those inside a longer phrase."""
    search, phrases = _lexicon()
    found: list[tuple[int, int]] = []
    starts: list[int] = []
    for index, end in search(data):
        meaning, length = phrases[index]
        start = end - length
        if starts and starts[-1] < start and found[-1][1] == end:
            continue
        while starts and starts[-1] >= start:
            del starts[-1], found[-1]
        if meaning & ACTIONS and found and found[-1][0] & _SUBJECT and start <= found[-1][1]:
            meaning |= _SPEAKER
        starts.append(start)
        found.append((meaning, end))
    return found


@precompiled
def _lexicon() -> tuple[PatternSet, list[tuple[int, int]]]:
    """All the phrases as literals, which compile quickly, and each one's meaning and length."""
    meanings: dict[bytes, int] = defaultdict(int, _MARKS)
    for meaning, listed in _lists():
        for literal in literals_of(listed):
            meanings[literal] |= meaning
    return PatternSet(tuple(meanings), literal=True), [(meaning, len(each)) for each, meaning in meanings.items()]


def _lists() -> Iterator[tuple[int, str]]:
    for name in ("admissions.toml", "replies.toml"):
        yield from ((MEANING[kind], listed) for kind, listed in lists_in(name))
    for kind, entry in KINDS.items():
        yield BITS[kind], entry["did"]
        yield BITS[kind] | MEANING["speaker"], entry.get("self", "")


def lists_in(name: str) -> Iterator[tuple[str, str]]:
    """The kind and text of each list of phrases in one of this package's TOML files."""
    for language in tomllib.loads(files(__package__).joinpath(name).read_text("utf-8")).values():
        yield from language.items()


def literals_of(listed: str) -> Iterator[bytes]:
    """Every spelling of the phrases in a list, as it appears in a `plain` text."""
    for phrase in filter(None, map(str.strip, re.split(r"[|\n]", listed))):
        for parts in product(*(part.split("/") for part in re.split(r"[()]", phrase))):
            yield _literal("".join(parts))


def _literal(phrase: str) -> bytes:
    whole_word = phrase.endswith("$") and not phrase.startswith(("n't", "'"))
    return (("" if _UNSPACED.match(phrase) and not whole_word else " ") + phrase.replace("$", " ")).encode()
