"""Writes scores as rows of `scores`."""

from collections.abc import Mapping, Sequence

from capybara_collector.pipeline.model import Score
from capybara_collector.store.database import Database, Row
from capybara_collector.store.queries.clauses import row_of
from capybara_collector.store.schema import codec
from capybara_collector.store.write import rollups

_KEY = ("run", "name", "span", "source", "author")
_REPLACED = ("time_ns", "value", "label", "comment")


def _rank(table: str) -> str:
    """A sort key over every column, so that the same one of two simultaneous scores wins in either order."""
    return f"({table}.time_ns, COALESCE({table}.value, -1e300), {table}.label, {table}.comment)"


_REPLACE = f"""
    DO UPDATE SET ({", ".join(_REPLACED)}) = {row_of("excluded", _REPLACED)}
    WHERE {_rank("excluded")} > {_rank("scores")}
"""


def write_scores(db: Database, scores: Sequence[Score], runs: Mapping[str, int]) -> None:
    """Upsert scores in the caller's transaction. `runs` maps each trace id to its run's key."""
    latest: dict[Row, Row] = {}
    for s in sorted(scores, key=lambda s: (s.time, -1e300 if s.value is None else s.value, s.label, s.comment)):
        value = None if s.value is None else float(s.value)
        row = codec.cleaned((runs[s.trace], s.name, s.span, s.source, s.author, s.time, value, s.label, s.comment))
        latest[tuple(row[: len(_KEY)])] = row
    db.upsert("scores", _KEY + _REPLACED, list(latest.values()), ", ".join(_KEY), _REPLACE)
    rollups.mark_changed(db, [row[0] for row in latest], ["scores"])
