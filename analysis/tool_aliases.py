"""Tells when two names are one tool's: clients prefix the tools of an MCP server with the server's name."""

from collections.abc import Iterator

_LONGEST_UNPREFIXED = 256  # characters


def same_tool(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return long.endswith(short) and not long[: len(long) - len(short)][-1:].isalnum()


def unprefixed(name: str) -> Iterator[str]:
    """The name, and each shorter one for which `same_tool` holds."""
    yield name
    for start in range(max(len(name) - _LONGEST_UNPREFIXED, 1), len(name) + 1):
        if not name[start - 1].isalnum():
            yield name[start:]


def filing_keys(name: str) -> list[tuple[str, str]]:
    """Keys for an index of names. One of them is among `search_keys(other)` just when `same_tool` holds."""
    return [("is", name), *(("ends", each) for each in unprefixed(name))]


def search_keys(name: str) -> list[tuple[str, str]]:
    return [("ends", name), *(("is", each) for each in unprefixed(name))]
