"""A run past the limit is stored whole, and nothing that was worked out from a part of it passes for the whole."""

from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from capybara_collector.analysis.long_runs import first_steps, is_too_long
from capybara_collector.pipeline import limits
from capybara_collector.pipeline.model import Step


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 3)), max_size=30))
def test_only_distinct_steps_count_against_the_limit(versions):
    steps = [Step(str(span), "", "s", 0, end) for span, end in versions]
    with patch.object(limits, "MAX_RUN_STEPS", 5):
        kept = first_steps(steps)
        assert len(kept) <= 6
        assert is_too_long(kept) == (len({step.span for step in steps}) > 5)
        if not is_too_long(kept):
            assert dict(sorted((s.span, s.end) for s in kept)) == dict(sorted((s.span, s.end) for s in steps))
