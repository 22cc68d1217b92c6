"""Pieces of SQL that several queries share."""

from collections.abc import Iterable
from string import ascii_lowercase, ascii_uppercase

_LOWER = str.maketrans(ascii_uppercase, ascii_lowercase)
_LIKE_ESCAPES = str.maketrans({special: f"!{special}" for special in "!%_"})


def limit_clause(limit: int | None) -> str:
    return "" if limit is None else f" LIMIT {min(limit, 2**62):d}"


def row_of(table: str, columns: Iterable[str]) -> str:
    """An SQL row value, for comparing several columns at once."""
    return f"({', '.join(f'{table}.{column}' for column in columns)})"


def lowered(text: str) -> str:
    """Lower the case of ASCII letters only, as SQL's LOWER does."""
    return text.translate(_LOWER)


def contains(column: str) -> str:
    """A case-insensitive substring condition on a column. Its parameter comes from `like_pattern`."""
    return f"LOWER({column}) LIKE ? ESCAPE '!'"


def like_pattern(text: str) -> str:
    return f"%{lowered(text).translate(_LIKE_ESCAPES)}%"


def beginning(prefix: str) -> tuple[str, str]:
    """The bounds for BETWEEN that select the fingerprints with this prefix."""
    return prefix, prefix + "g"
