"""Long JSON results are compared as short ones are, without holding either one parsed."""

import json
import tracemalloc

import pytest

from capybara_collector.debugger.equivalence import same_text


def result(last, **spelling):
    return json.dumps({"rows": [{"a": []}] * 30_000 + [last]}, **spelling)


@pytest.mark.parametrize(
    ("recorded", "given", "same"),
    [
        ({"a": 1, "b": "x  y"}, {"b": "x y", "a": 1.0}, True),
        (1, True, False),
        ("a", "b", False),
        (1, float("nan"), False),
    ],
)
def test_only_the_spelling_is_free(recorded, given, same):
    assert same_text(result(recorded), result(given, indent=1)) is same


def test_memory_stays_near_the_size_of_the_texts():
    recorded, given = result("a"), result("b")
    tracemalloc.start()
    try:
        assert not same_text(recorded, given)
        assert tracemalloc.get_traced_memory()[1] < 10 * len(recorded + given)
    finally:
        tracemalloc.stop()
