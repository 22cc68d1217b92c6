"""Finds the ids, accounts and addresses in a call's arguments, and the keys by which other text is said to hold them.

An id's keys are its runs of three or more digits, so `#W-1234` matches `order 1234`. An email address is its own key.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from capybara_collector.analysis.text.name_words import name_words

_MIN_DIGITS = 3
_MAX_VALUE = 80
_MAX_TYPED = 2_000
_MAX_DEPTH = 3
_MAX_ITEMS = 20

_ONLY_DIGITS = bytes(byte if byte in b"0123456789" else 32 for byte in range(256))
_DIGITS = re.compile(r"[0-9]{3,}")
_GROUPED_DIGITS = re.compile(rb"[0-9]+(?:[ ,.()-]{1,2}[0-9]+)+")
_LOCAL_PART = re.compile(rb"[\w.+-]{1,64}\Z")
_DOMAIN = re.compile(rb"[\w-]{1,63}(?:\.[\w-]{1,63})+")
_ADDRESS = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")

_ID_WORDS = frozenset(
    ["id", "ids", "uuid", "guid", "sku", "number", "numbers", "no", "ref", "reference", "ticket", "order"]
)
_ACCOUNT_WORDS = frozenset(["account", "iban", "recipient", "recipients", "payee", "wallet", "phone", "card"])
# A caller is meant to make these up.
_OWN_WORDS = frozenset(
    ["idempotency", "request", "trace", "correlation", "call", "nonce", "new", "line", "page", "port", "random"]
)


class Identifier(NamedTuple):
    """An argument that must have come from somewhere."""

    argument: str  # its name
    kind: str  # id, account or address
    value: str
    keys: list[bytes]


def keys_in(text: str, is_typed: bool = False) -> set[bytes]:
    """The keys of the ids and addresses in a text. If a person typed it, digits in groups also count as one run."""
    data = text.encode()
    runs = set(data.translate(_ONLY_DIGITS).split())
    keys = {run.lstrip(b"0") or run for run in runs if _MIN_DIGITS <= len(run) <= _MAX_VALUE}
    if is_typed and runs and len(data) < _MAX_TYPED:
        keys.update(each.translate(None, b" ,.()-").lstrip(b"0") for each in _GROUPED_DIGITS.findall(data))
    at = data.find(b"@")
    while at >= 0:
        if (domain := _DOMAIN.match(data, at + 1)) and (local := _LOCAL_PART.search(data, max(at - 64, 0), at)):
            address = (local[0] + b"@" + domain[0]).lower()
            # In JSON, the `n` of an escaped line break looks like the address's first letter.
            keys.update((address, address[1:]) if data[local.start() - 1] == ord("\\") else (address,))
        at = data.find(b"@", at + 1)
    return keys


def identifiers_in(value: Any, name: str = "", depth: int = 0) -> Iterator[Identifier]:
    """The identifiers among parsed arguments. Free text, such as a message or a query, has none."""
    if type(value) is dict and depth < _MAX_DEPTH:
        for key, inner in value.items():
            yield from identifiers_in(inner, key, depth + 1)
    elif type(value) is list and depth < _MAX_DEPTH:
        for inner in value[:_MAX_ITEMS]:
            yield from identifiers_in(inner, name, depth + 1)
    elif type(value) in (str, int) and len(text := str(value)) <= _MAX_VALUE:
        if "@" in text and _ADDRESS.fullmatch(text):
            yield Identifier(name, "address", text, [text.lower().encode()])
        elif (kind := _kind_of(name)) and not _DATE.match(text):
            runs = [run.lstrip("0") or run for run in _DIGITS.findall(text)]
            if keys := [run.encode() for run in runs if len(run) >= _MIN_DIGITS]:
                yield Identifier(name, kind, text, keys)


@lru_cache(4096)
def _kind_of(name: str) -> str | None:
    words = name_words(name[:_MAX_VALUE])
    if not words or not _OWN_WORDS.isdisjoint(words) or words in (["number"], ["numbers"]):
        return None
    if words[-1] in _ACCOUNT_WORDS or (words[-1] in _ID_WORDS and not _ACCOUNT_WORDS.isdisjoint(words)):
        return "account"
    return "id" if words[-1] in _ID_WORDS else None
