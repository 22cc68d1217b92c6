"""Simulates days of traffic, and checks it for regressions again and again, as a webhook does."""

import numpy as np
import pytest

from capybara_collector.analysis.regressions import Policy, RegressionCheck, ServiceRuns
from capybara_collector.analysis.statistics import Measure

HOUR = 3600
VERSIONS = ["", "1", "2", "3"]


def alerts(phases, seed=0, per_hour=200, interval=300, min_change=0.2, start=24):
    """Each phase is its hours and its kinds of run, as (share, version, failure rate, slowdown). Returns all news."""
    chance, rows, hour = np.random.default_rng(seed), [], 0
    for hours, *kinds in phases:
        count = round(hours * per_hour)
        drawn = np.array(kinds)[chance.choice(len(kinds), count, p=[kind[0] for kind in kinds])]
        rows.append(np.column_stack([np.sort(chance.uniform(hour, hour + hours, count)), drawn[:, 1:]]))
        hour += hours
    times, versions, failure_rate, slowdown = np.concatenate(rows).T
    ends, took = (times * HOUR * 1e9).astype(np.int64), chance.lognormal(7, 0.8, len(times)) * slowdown
    measures = [
        Measure("failed_runs", chance.random(len(times)) < failure_rate),
        Measure("cost_per_run_usd", chance.lognormal(-5, 1.2, len(times))),
        Measure("duration_p50_ms", took, percentile=0.5),
        Measure("duration_p95_ms", took, percentile=0.95),
        Measure("findings.loop", chance.random(len(times)) < 0.05),
    ]
    policy, known, news = Policy(interval, HOUR, 24 * HOUR, min_change), [], []
    for now in range(start * HOUR * 10**9, int(hour * HOUR * 1e9), interval * 10**9):
        runs = ServiceRuns("shop", "", np.flatnonzero(ends <= now), ends, versions.astype(int), VERSIONS, measures)
        if found := RegressionCheck(runs, known, policy, now).news():
            known = [*(each for each in known if each.status != "firing"), found]
            news.append((found.status, found.version, now / 1e9 / HOUR))
    return news


def good(version=1, share=1):
    return share, version, 0.02, 1


def bad(version=2, share=1):
    return share, version, 0.3, 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phases", "version", "over_at"),
    [
        pytest.param([(2, bad()), (4, good())], "2", 26, id="rolled back"),
        pytest.param([(2, bad()), (4, good(3))], "2", 26, id="rolled forward"),
        pytest.param([(2, bad()), (4, good(2))], "2", 26, id="mended in place"),
        pytest.param([(2, bad()), (2, bad(3)), (3, good())], "2", 28, id="a fix that fails"),
        pytest.param([(6, bad(share=0.05), good(share=0.95)), (4, good())], "2", 30, id="a canary"),
        pytest.param([(5, bad(1)), (4, good())], "", 29, id="no deploy"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_one_alert_and_one_when_it_is_over(phases, version, over_at, seed):
    began, ended = alerts([(25, good()), *phases], seed, start=25)
    assert (began[:2], ended[:2]) == (("firing", version), ("resolved", version))
    assert began[2] < over_at + 1 < ended[2] < over_at + 3


def test_a_version_that_is_deployed_again_alerts_again():
    news = alerts([(24, good()), (1, bad()), (1, good()), (1, bad())])
    assert [each[:2] for each in news] == [("firing", "2"), ("resolved", "2"), ("firing", "2")]


def test_what_stays_worse_for_a_day_becomes_normal():
    assert [each[0] for each in alerts([(24, good()), (40, bad())], interval=1800)] == ["firing", "expired"]


def test_a_better_or_barely_worse_version_is_no_alert():
    assert not alerts([(24, bad(1)), (3, good(2))])
    assert not alerts([(24, good()), (2, (1, 2, 0.022, 1.1))], per_hour=20_000, interval=HOUR)


@pytest.mark.slow
def test_checking_all_day_raises_a_false_alarm_on_at_most_one_day_in_twenty():
    days = [alerts([(24, good()), (24, good(2))], seed, 40, interval=900, min_change=0) for seed in range(40)]
    assert sum(map(bool, days)) <= 2
