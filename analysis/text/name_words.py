"""Splits the name of a tool or an argument into words."""

import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def name_words(name: str) -> list[str]:
    """Return the words of a name in lower case: `getHTTPStatus` and `get_http_status` give the same three."""
    return [word.lower() for word in _WORDS.findall(name)]
