"""The test behind `compare`, checked by simulation."""

import numpy as np
import pytest

from capybara_collector.analysis.statistics import Metric, differences

TRIALS = 400


def metrics(random, sizes, failures=(0.1, 0.1), slowdown=1.0):
    """Metrics with the shapes that mislead simpler tests: rare events, long tails and ties."""

    def draw(sample):
        return [sample(size) for size in sizes]

    took = [random.lognormal(0, 1, sizes[0]), slowdown * random.lognormal(0, 1, sizes[1])]
    return [
        Metric("failed", *(random.random(size) < rate for size, rate in zip(sizes, failures, strict=True))),
        Metric("p50", *took, percentile=0.5),
        Metric("p95", *took, percentile=0.95),
        Metric("cost", *draw(lambda size: random.pareto(1.2, size))),
        Metric("flat cost", *draw(lambda size: random.choice([1.0, 2.0, 90.0], size, p=[0.97, 0.02, 0.01]))),
        Metric("stars", *draw(lambda size: random.integers(1, 6, size)), higher_is_better=True),
        *(Metric("finding", *draw(lambda size, rate=rate: random.random(size) < rate)) for rate in (0.005, 0.03, 0.5)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [(3, 3), (5, 1000), (30, 30), (400, 20), (2000, 2000)])
def test_one_population_is_called_different_at_most_one_time_in_twenty(sizes):
    random = np.random.default_rng(sizes)
    verdicts = [{each.verdict for each in differences(metrics(random, sizes))} for _ in range(TRIALS)]
    assert sum(bool(each & {"worse", "better"}) for each in verdicts) <= TRIALS / 20


def test_a_bad_deploy_is_found_and_its_intervals_hold_the_truth():
    random = np.random.default_rng(1)
    trials = [differences(metrics(random, (60, 60), (0.01, 0.35), slowdown=4)) for _ in range(100)]
    assert sum(failed.verdict == p50.verdict == "worse" for failed, p50, *_ in trials) >= 90
    assert sum(failed.interval[0] < 0.34 < failed.interval[1] for failed, *_ in trials) >= 95
    assert sum(p50.interval[0] < 3 < p50.interval[1] for _, p50, *_ in trials) >= 95


def test_shares_have_fishers_p_value():
    [tea] = differences([Metric("tea", [True] * 3 + [False], [True] + [False] * 3)])
    assert tea.p_value == pytest.approx(34 / 70)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([], [2.0], "unclear"),
        ([2.0], [9.0], "unclear"),
        ([2.0] * 20, [3.0] * 20, "worse"),
        ([3.0] * 20, [2.0] * 20, "better"),
        ([2.0] * 500, [2.02] * 500, "same"),
    ],
)
@pytest.mark.parametrize("percentile", [None, 0.5, 0.95])
def test_samples_with_no_spread(a, b, verdict, percentile):
    assert differences([Metric("m", a, b, percentile, tolerance=0.05)])[0].verdict == verdict
