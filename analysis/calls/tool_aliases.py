"""Matches tool names that differ only by a prefix, which clients add to the tools of an MCP server."""

from collections.abc import Iterator

_LONGEST_UNPREFIXED = 256  # characters


def same_tool(one: str, other: str) -> bool:
    """Whether the names are equal, or one is the other with a prefix that ends in a separator."""
    short, long = sorted((one, other), key=len)
    return long.endswith(short) and not long[: len(long) - len(short)][-1:].isalnum()


def unprefixed(name: str) -> Iterator[str]:
    """The name, and each shorter one for which `same_tool` holds."""
    yield name
    for start in range(max(len(name) - _LONGEST_UNPREFIXED, 1), len(name) + 1):
        if not name[start - 1].isalnum():
            yield name[start:]


def index_keys(name: str) -> list[tuple[str, str]]:
    """The keys to index a name under. One is among `search_keys(other)` exactly when `same_tool` holds."""
    return [("is", name), *(("ends", each) for each in unprefixed(name))]


def search_keys(name: str) -> list[tuple[str, str]]:
    """The keys to look a name up by, in an index built with `index_keys`."""
    return [("ends", name), *(("is", each) for each in unprefixed(name))]
