"""Whether a text says what a recorded one did, however its JSON is spelled and whatever was masked in it."""

import ast
import re
from contextlib import suppress
from typing import Any

from ..analysis.secrets.scanner import MASK
from ..pipeline.jsontext import loads

_MAX_LITERAL = 100_000
_CUT_SHORT = re.compile(r"(?:…|\.\.\.|[\[(<]truncated[^\n]{0,40})\Z", re.IGNORECASE)
_SHORTEST_CUT = 200  # Shorter text that ends so is just trailing off.
_CARD_NUMBERS = range(10**12, 10**19)


def same_text(recorded: str, given: str) -> bool:
    if recorded == given:
        return True
    try:
        return _same_value(_value(recorded), _value(given))
    except RecursionError:
        return False


def same_arguments(recorded: str, given: str) -> bool:
    return same_text(recorded or "{}", given or "{}")


def _value(text: str) -> Any:
    with suppress(ValueError):
        return loads(text)
    if text.startswith(("{'", "[", "(")) and len(text) <= _MAX_LITERAL:  # a value written with Python's `str`
        with suppress(ValueError, TypeError, SyntaxError, MemoryError):
            return ast.literal_eval(text)
    return text


def _same_value(recorded: Any, given: Any) -> bool:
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
    recorded, given = " ".join(recorded.split()), " ".join(given.split())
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
