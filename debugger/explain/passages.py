"""Finds overlap between passages using word n-grams, ignoring spacing, case and punctuation."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from sys import intern

# In scripts that are written without spaces, each character stands for a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_PHRASE = 5  # words
# Passages overlap when they share half of the shorter, or a tenth of it that is more than a stock phrase.
_MOSTLY, _NOTABLY, _STOCK_PHRASE = 0.5, 0.1, 8


def words_of(text: str) -> list[str]:
    return [intern(word[0]) for word in _WORD.finditer(text.casefold())]  # a long text repeats its words


def _phrases(words: Sequence[str], size: int = _PHRASE) -> Iterator[int]:
    """The hash of each series of `size` words."""
    return map(hash, zip(*(islice(words, start, None) for start in range(size)), strict=False))


def _short_ones(passages: dict[int, list[str]]) -> dict[int, tuple[int, int]]:
    """The length and hash of each passage that is shorter than a phrase."""
    return {key: (len(words), hash(tuple(words))) for key, words in passages.items() if 0 < len(words) < _PHRASE}


def overlaps(passages: dict[int, list[str]]) -> Iterator[tuple[int, int, float]]:
    """Yield (passage, earlier passage, shared fraction of the shorter) for each overlapping pair."""
    first_in: dict[int, int] = {}
    for key, words in passages.items():
        shared: dict[int, set[int]] = {}
        for start, phrase in enumerate(_phrases(words)):
            if (owner := first_in.setdefault(phrase, key)) != key:
                shared.setdefault(owner, set()).update(range(start, start + _PHRASE))
        for other, count in Counter({owner: len(places) for owner, places in shared.items()}).most_common(1):
            share = min(count / min(len(words), len(passages[other])), 1.0)
            if share >= _MOSTLY or (share >= _NOTABLY and count >= _STOCK_PHRASE):
                yield key, other, share
    short = _short_ones(passages)
    wanted, holders = {phrase for _, phrase in short.values()}, dict[int, int]()
    for size in {size for size, _ in short.values()}:
        for key, words in passages.items():
            for phrase in wanted.intersection(_phrases(words, size)) if len(words) > size else ():
                holders.setdefault(phrase, key)
    for key, (_, phrase) in short.items():
        if (holder := holders.get(phrase)) is not None:
            yield max(key, holder), min(key, holder), 1.0


def shares_in_prompt(passages: dict[int, list[str]], prompt: str) -> dict[int, float]:
    """Return the fraction of each passage that is in the prompt, from its start. Below 1 means it was truncated."""
    words = words_of(prompt) if passages else []
    own, short = {key: array("q", _phrases(passage)) for key, passage in passages.items()}, _short_ones(passages)
    wanted = {*chain.from_iterable(own.values()), *(phrase for _, phrase in short.values())}
    sizes = {_PHRASE, *(size for size, _ in short.values())}
    phrases = wanted.intersection(chain.from_iterable(_phrases(words, size) for size in sizes))
    shares = {key: float(phrase in phrases) for key, (_, phrase) in short.items()}
    for key, each in own.items():
        if each and each[-1] in phrases and sum(phrase in phrases for phrase in each) > len(each) * _MOSTLY:
            shares[key] = 1.0
    # A passage that was left out may begin with the end of its neighbour, which was not.
    accounted_for = {phrase for key in shares for phrase in own[key]}
    for key in own.keys() - shares.keys():
        start = list(takewhile(phrases.__contains__, own[key]))
        is_there = len(set(start) - accounted_for) > _STOCK_PHRASE - _PHRASE
        shares[key] = (len(start) + _PHRASE - 1) / len(passages[key]) if is_there else 0.0
    return shares
