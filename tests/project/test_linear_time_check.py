"""The check for linear work tells quadratic code from linear code."""

import re

import pytest

from tests.support.linear_time import assert_linear, assert_linear_on_text


def numbers(size):
    return list(range(size))


def test_a_pattern_that_rescans_whitespace_fails_and_the_text_is_named():
    with pytest.raises(AssertionError, match=r"'\\n' \* n \+ 'Done.'"):
        assert_linear_on_text(re.compile(r"\n*+,").search, mixtures=0)


def test_a_pattern_that_reads_once_passes():
    assert_linear_on_text(re.compile(r"\w+|\s+|.").findall)


def test_searching_a_list_for_each_item_fails():
    with pytest.raises(AssertionError, match="CPU seconds"):
        assert_linear(lambda items: [item in items for item in items], numbers, 4_000)


def test_a_nested_loop_fails_by_count_and_a_single_loop_passes():
    with pytest.raises(AssertionError, match="lines"):
        assert_linear(lambda items: [a + b for a in items for b in items], numbers, 80, counted=True)
    assert_linear(lambda items: [a + a for a in items], numbers, 80, counted=True)


def test_sorting_passes():
    assert_linear(lambda items: sorted(items, key=str), numbers, 100_000)
