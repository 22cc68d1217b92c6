"""Reads runs' scores."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import fsum

from capybara_collector.pipeline.model import Score
from capybara_collector.store.database import Database


def of_runs(db: Database, table: str, keys: Sequence[int]) -> dict[int, list[Score]]:
    """The scores of those of these runs that have any, oldest first."""
    query = f"""
        SELECT run, trace, name, time_ns, value, scores.label, comment, span, scores.source, author
        FROM {table} JOIN runs ON id = run WHERE run IN {{rows}} ORDER BY time_ns, name, span, scores.source, author
    """
    found = defaultdict(list)
    for key, *fields in db.select(query, keys):
        found[key].append(Score(*fields))
    return dict(found)


def by_name(scores: Iterable[Score]) -> dict[str, float | str]:
    """One run's value for each name: the mean of its numbers, or else its latest label."""
    labels: dict[str, float | str] = {}
    numbers = defaultdict(list)
    for score in scores:
        labels[score.name] = score.label
        if score.value is not None:
            numbers[score.name].append(score.value)
    return dict(sorted((labels | {name: fsum(each) / len(each) for name, each in numbers.items()}).items()))
