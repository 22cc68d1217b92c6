"""Compares recorded text with new text, ignoring JSON formatting, masked secrets and truncation."""

import ast
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Raw, json

from capybara_collector.analysis.secrets.scanner import MASK
from capybara_collector.pipeline.jsontext import loads, structure, text_of

_MAX_LITERAL = 100_000
_CUT_SHORT = re.compile(r"(?:…|\.\.\.|[\[(<]truncated[^\n]{0,40})\Z", re.IGNORECASE)
_SHORTEST_CUT = 200  # Shorter text that ends so is just trailing off.
_CARD_NUMBERS = range(10**12, 10**19)
_MAY_STAND_FOR_OTHERS = re.compile(rf"{MASK.pattern}|…|\\u2026|\.\.\.|(?i:truncated)|\d{{13}}")
_ODD_SPACING = re.compile(r"\s\s+|[^\S ]")
_RESULT_WRAPPER = re.compile(r'\{\s*"(return_value|result|output|error|content|name)"')
_top_level = json.Decoder(list[Raw] | dict[str, Raw]).decode


def same_text(recorded: str, given: str) -> bool:
    """Return whether `given` is equivalent to `recorded`, in which a mask or a truncated ending matches anything."""
    if recorded == given:
        return True
    try:
        return _same_value(_value(recorded), _value(given))
    except (RecursionError, ValueError):  # nested too deep
        return False


def same_arguments(recorded: str, given: str) -> bool:
    return same_text(recorded or "{}", given or "{}")


def same_result(recorded: str, given: str) -> bool:
    """Like `same_text`, but either may be inside the object that Gemini's API needs a tool's result to be."""
    return any(same_text(was, now) for was in _with_inner(recorded) for now in _with_inner(given))


def _with_inner(text: str) -> Iterator[str]:
    yield text
    if _RESULT_WRAPPER.match(text) and (wrapper := structure(text)) and len(keys := wrapper.keys() - {"name"}) == 1:
        yield text_of(wrapper[keys.pop()])


class MatchKeys:
    """Hash keys for finding equivalent texts in a `MatchPool`.

    If `same_text` holds for each pair of texts, one side's `index_keys` and the other's `lookup_keys` share a key.
    """

    def __init__(self, *texts: str) -> None:
        self._hashes = tuple(_text_hash(text) if len(text) <= _MAX_LITERAL else hash(text) for text in texts)
        # A text that is masked, cut short or too long to parse for this equals texts with other hashes.
        self._is_loose = any(len(text) > _MAX_LITERAL or _MAY_STAND_FOR_OTHERS.search(text) for text in texts)

    def index_keys(self, label: Hashable) -> list[Hashable]:
        return [(label, self._hashes), (label, "loose" if self._is_loose else "exact")]

    def lookup_keys(self, label: Hashable) -> list[Hashable]:
        return [(label, self._hashes), (label, "loose"), *([(label, "exact")] if self._is_loose else [])]


def _text_hash(text: str) -> int:
    try:
        return _value_hash(_value(text))
    except RecursionError:
        return hash(text)


def _value_hash(value: Any) -> int:
    if isinstance(value, str):
        return hash(_collapse_spaces(value))
    if isinstance(value, dict):
        return hash(sum(hash((_value_hash(key), _value_hash(each))) for key, each in value.items()))
    if isinstance(value, list | tuple):
        return hash(tuple(map(_value_hash, value)))
    return hash(value) if isinstance(value, int | float) and value == value else 0  # each NaN has a hash of its own


def _collapse_spaces(text: str) -> str:
    return _ODD_SPACING.sub(" ", text.replace("\n", " ")).strip()


def _parsed(text: str | Raw) -> Any:
    """Parse JSON. The members of a long array or object stay as text, since parsing takes up to 30 times the memory."""
    if len(text) > _MAX_LITERAL:
        with suppress(ValueError):
            return _top_level(text)
    return loads(text)


def _value(text: str) -> Any:
    with suppress(ValueError):
        return _parsed(text)
    if text.startswith(("{'", "[", "(")) and len(text) <= _MAX_LITERAL:  # a value written with Python's `str`
        with suppress(ValueError, TypeError, SyntaxError, MemoryError):
            return ast.literal_eval(text)
    return text


def _same_value(recorded: Any, given: Any) -> bool:
    if isinstance(recorded, Raw) and isinstance(given, Raw) and recorded == given:
        return True
    recorded, given = (_parsed(each) if isinstance(each, Raw) else each for each in (recorded, given))
    if isinstance(recorded, str):
        return _same_words(recorded, given) if isinstance(given, str) else MASK.fullmatch(recorded) is not None
    if isinstance(recorded, dict) and isinstance(given, dict):
        if recorded.keys() == given.keys():
            return all(_same_value(value, given[key]) for key, value in recorded.items())
        return _same_value(list(recorded.items()), list(given.items()))  # a key may be masked
    if isinstance(recorded, list | tuple) and isinstance(given, list | tuple):
        return len(recorded) == len(given) and all(map(_same_value, recorded, given))
    if type(recorded) is int and recorded == 0 and type(given) is int and given in _CARD_NUMBERS:
        return True  # how a number is masked
    return bool(recorded == given) and isinstance(recorded, bool) == isinstance(given, bool)


def _same_words(recorded: str, given: str) -> bool:
    recorded, given = _collapse_spaces(recorded), _collapse_spaces(given)
    pieces = MASK.split(recorded)
    if len(recorded) > _SHORTEST_CUT and (cut := _CUT_SHORT.search(pieces[-1])):
        pieces[-1:] = [pieces[-1][: cut.start()].rstrip(". "), ""]
    if len(pieces) == 1:
        return recorded == given
    first, *middle, last = pieces
    position = len(first)
    for piece in middle:
        if (found := given.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return given.startswith(first) and given[position:].endswith(last)
