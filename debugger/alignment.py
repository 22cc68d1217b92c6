"""Aligns two sequences for a diff, in linear time and memory."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from rapidfuzz.distance import Indel

Block = tuple[int, int, int]  # its start in each sequence, and its length

# The best alignment takes a bit for each pair of items, so longer sequences are aligned in pieces.
_EXACT = 20_000
_PIECE = 4_000


def matching_blocks(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[Block]:
    """Yield the blocks common to both sequences, in order, ending with an empty block as difflib does."""
    numbers: dict[Hashable, int] = {}
    left, right = ([numbers.setdefault(each, len(numbers)) for each in side] for side in (a, b))
    last = 0, 0, 0
    for block in _exact(left, right, 0, 0) if len(a) * len(b) <= _EXACT**2 else _in_pieces(left, right):
        if block[:2] == (last[0] + last[2], last[1] + last[2]):
            last = last[0], last[1], last[2] + block[2]
            continue
        if last[2]:
            yield last
        last = block
    if last[2]:
        yield last
    yield len(a), len(b), 0


def _exact(a: list[int], b: list[int], i: int, j: int) -> list[Block]:
    return [(i + at_a, j + at_b, size) for at_a, at_b, size in Indel.opcodes(a, b).as_matching_blocks() if size]


def _in_pieces(a: list[int], b: list[int]) -> Iterator[Block]:
    i = j = 0
    for at_a, at_b in _anchors(a, b):
        yield from _between(a[i:at_a], b[j:at_b], i, j)
        yield at_a, at_b, 1
        i, j = at_a + 1, at_b + 1
    yield from _between(a[i:], b[j:], i, j)


def _between(a: list[int], b: list[int], start_a: int, start_b: int) -> Iterator[Block]:
    """Align the items between two anchors, one window at a time.

    The next window starts where the last match ended, if that is past the window's middle.
    """
    i = j = 0
    while i < len(a) and j < len(b):
        blocks = _exact(a[i : i + _PIECE], b[j : j + _PIECE], i, j)
        yield from ((start_a + at_a, start_b + at_b, size) for at_a, at_b, size in blocks)
        at_a, at_b, size = blocks[-1] if blocks else (i, j, 0)
        behind = max(_PIECE // 2 - max(at_a + size - i, at_b + size - j), 0)
        i, j = at_a + size + behind, at_b + size + behind


def _anchors(a: list[int], b: list[int]) -> list[tuple[int, int]]:
    """Find anchors as patience diff does: the longest same-order series of items that occur once in each sequence."""
    in_a, in_b = Counter(a), Counter(b)
    places = {item: j for j, item in enumerate(b) if in_a[item] == in_b[item] == 1}
    ends: list[int] = []  # for each length, the least place in `b` where a rising series of that length ends
    previous: dict[int, tuple[int, int | None]] = {}
    for i, item in enumerate(a):
        if (j := places.get(item)) is not None:
            length = bisect_left(ends, j)
            ends[length : length + 1] = [j]
            previous[j] = i, ends[length - 1] if length else None
    found = []
    j = ends[-1] if ends else None
    while j is not None:
        found.append((previous[j][0], j))
        j = previous[j][1]
    return found[::-1]
