"""Pieces of SQL that several queries share."""

from collections.abc import Iterable
from string import ascii_lowercase, ascii_uppercase

_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_LIKE_ESCAPES = str.maketrans({special: f"!{special}" for special in "!%_"})


def limit_clause(limit: int | None) -> str:
    return "" if limit is None else f" LIMIT {min(limit, 2**62):d}"


def row_of(table: str, columns: Iterable[str]) -> str:
    """For comparing several columns at once."""
    return f"({', '.join(f'{table}.{column}' for column in columns)})"


def lowered(text: str) -> str:
    """As LOWER does to a column: only ASCII letters."""
    return text.translate(_LOWER)


def holds(column: str) -> str:
    """A condition whose value is `containing` some text."""
    return f"LOWER({column}) LIKE ? ESCAPE '!'"


def containing(text: str) -> str:
    return f"%{lowered(text).translate(_LIKE_ESCAPES)}%"
