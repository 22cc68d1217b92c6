"""Sequences too long to align exactly are still aligned soundly, and well."""

import random

import pytest

from capybara_collector.debugger.alignment import matching_blocks


@pytest.mark.parametrize("distinct", [3, 10**9])
@pytest.mark.parametrize("size", [0, 300, 25_000])
def test_blocks_match_in_order_and_cover_what_was_not_edited(size, distinct):
    chance = random.Random(size)
    a = [chance.randrange(distinct) for _ in range(size)]
    b = [each for item in a for each in chance.choices([[item], [], [item, -1]], [98, 1, 1])[0]]
    *blocks, last = matching_blocks(a, b)
    i = j = 0
    for at_a, at_b, length in blocks:
        assert at_a >= i and at_b >= j and a[at_a : at_a + length] == b[at_b : at_b + length] != []
        i, j = at_a + length, at_b + length
    assert last == (len(a), len(b), 0)
    assert sum(length for _, _, length in blocks) >= 0.95 * size
