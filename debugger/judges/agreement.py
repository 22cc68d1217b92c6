"""Measures how often a judge agrees with people's scores of the same name."""

from collections.abc import Mapping
from statistics import fmean

from msgspec import Struct

from capybara_collector.store.reader import Reader

_SCALES = ((0, 1), (1, 5), (0, 5), (0, 10), (0, 100))
_EXAMPLES = 20


class Agreement(Struct):
    """A judge's verdicts beside people's, on the runs that have both."""

    runs: int
    agreed: int
    rate: float
    kappa: float | None  # Cohen's: 0 is no better than chance. None if both sides always said the same thing
    only_judge_passed: int
    only_judge_failed: int
    pass_from: float  # the least of people's scores that counts as a pass
    disagreements: list[str]  # the ids of some such runs


def agreement(store: Reader, name: str, verdicts: Mapping[str, bool]) -> Agreement | None:
    """Compare `verdicts`, given by run id, with the scores that no judge gave. None if no run has both.

    Where a run has scores from a person, they are used in place of the app's.
    """
    query = f"""
        SELECT COALESCE(NULLIF(own_id, ''), trace), scores.source, value
        FROM {store.exact("scores")} JOIN runs ON id = run
        WHERE name = ? AND scores.source <> 'judge' AND value IS NOT NULL
    """
    rows = store.db.execute(query, [name])
    given: dict[str, dict[str, list[float]]] = {}
    for run, source, value in rows:
        if run in verdicts:
            given.setdefault(run, {}).setdefault(source, []).append(value)
    if not given:
        return None
    pass_from = _middle([value for _, _, value in rows])
    people = {run: fmean(values.get("human") or values["app"]) >= pass_from for run, values in given.items()}
    differing = sorted(run for run, passed in people.items() if passed != verdicts[run])
    agreed, lenient = len(people) - len(differing), sum(verdicts[run] for run in differing)
    by_judge, by_people = fmean(verdicts[run] for run in people), fmean(people.values())
    rate, by_chance = agreed / len(people), by_judge * by_people + (1 - by_judge) * (1 - by_people)
    kappa = (rate - by_chance) / (1 - by_chance) if by_chance < 1 else None
    return Agreement(
        len(people), agreed, rate, kappa, lenient, len(differing) - lenient, pass_from, differing[:_EXAMPLES]
    )


def _middle(values: list[float]) -> float:
    """The middle of the smallest usual scale that holds these scores."""
    least, most = min(values), max(values)
    if least < 0:
        return 0
    low, high = next(((low, high) for low, high in _SCALES if low <= least and most <= high), (0, most))
    return (low + high) / 2
