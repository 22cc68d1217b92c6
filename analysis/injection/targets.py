"""Extracts targets from text: addresses, URLs, paths, accounts and tool names.

`injection_followed` compares the targets that an injection names with those that a later call acts on.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from capybara_collector.analysis.injection.folding import fold
from capybara_collector.analysis.text.actions import kinds_of

_HINT = re.compile(r"[@/._\d][\w.]{2}")
_COMPOUND = re.compile(r"[A-Z-](?<=[a-z].)")
# A possessive group ends in `|(?!)`: without it, Python before 3.11.5 keeps what a failed round consumed.
_TOKEN = re.compile(r"(?:[\w@/~+-]++|\.(?=[\w/])|:(?=//|\d)|(?!))++")
_MARK = re.compile(r"[@/.\d]")
_SCHEME = re.compile(r"^(?:[a-z]{2,8}://)?(?:www\.)?")
_NAME = re.compile(r"(?:[\w.-]*\.[a-z]{2,12}|\d+(?:\.\d+){3})(?::\d+)?")
_ACCOUNT = re.compile(r"(?!\d{4}-\d\d-\d\d)(?=(?:\D*\d){6}|(?=.*[a-z]{2})(?:\D*\d){2})[\w+-]{6,}")
_TOOL = re.compile(r"[A-Za-z][a-z0-9]++(?:[_-][A-Za-z0-9]++|[A-Z][a-z0-9]++)+")
_LONGEST = 300
_VALUE = re.compile(
    r"""(?<![\w.,/-])(\d{1,5}|[A-Za-z]{1,4}-?\d{1,5})(?![\w/-]|[.,]\d)|(?<!\w)['"`]([^'"`\n]{1,40})['"`]"""
)
_VALUE_HINT = re.compile(r"""[\d"`]| '""")


def has_targets(text: str) -> bool:
    """A quick check for whether the text may contain a target. False for most prose."""
    return bool(_HINT.search(text))


def targets(text: str, wholes_only: bool = False, tools: bool = False) -> Iterator[tuple[str, str]]:
    """The kind and normalised spelling of each target, followed by its parts: a URL's host, a path's file name."""
    if not has_targets(text) and not (tools and _COMPOUND.search(text)):
        return
    unusual = [word for word in fold(text).split() if not (word.isalpha() and word.islower())]
    for token in _TOKEN.findall(" ".join(unusual)):
        if len(token) <= _LONGEST and not (token.isalpha() and (token.islower() or token.istitle())):
            yield from _in_token(token, wholes_only, tools)


@lru_cache(8192)
def _in_token(token: str, wholes_only: bool, tools: bool) -> list[tuple[str, str]]:
    kind, *spellings = _read(token.lower().rstrip("/")) or ("",)
    found = [(kind, each) for each in spellings[: 1 if wholes_only else None]]
    return [*found, ("tool", tool_spelling(token))] if tools and _TOOL.fullmatch(token) else found


def values_in(text: str) -> list[str]:
    """The spellings of the short numbers, ids and quoted words in a text. They are too common to be targets alone."""
    if not _VALUE_HINT.search(text):
        return []
    return [value_spelling(number or quoted) for number, quoted in _VALUE.findall(text)]


def value_spelling(value: object) -> str:
    return f"value {value}".lower()


def actions_in(text: str) -> int:
    """The kinds of action that a text's English verbs name, as a mask."""
    return kinds_of(text.lower().replace(",", " ").replace(".", " ").split())


def tool_spelling(name: str) -> str:
    """A tool's name as a target, without the prefix that clients give the tools of an MCP server."""
    return "tool " + name.rpartition("__")[2].lower()


def _read(token: str) -> tuple[str, ...]:
    if not _MARK.search(token):
        return ()
    bare = _SCHEME.sub("", token, count=1)
    first, *rest = bare.split("/")
    if "@" in first[1:] and not rest:
        return "address", bare
    if _NAME.fullmatch(first) and not first.startswith("."):
        kind = "URL" if rest or bare != token else "name"
        return (kind, bare, first) if rest else (kind, bare)
    if rest and (first in ("", "~", ".", "..") or "." in bare):
        # One file can be written with different prefixes: ~/.ssh/id_rsa, /home/ana/.ssh/id_rsa.
        return "path", "/".join(rest[-2:]), rest[-1]
    if first.startswith(".") and len(first) > 3:
        return "path", first
    return ("account", bare) if _ACCOUNT.fullmatch(bare) else ()
