"""Selects runs. Every command and viewer filters with `RunFilter`."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

from msgspec import Struct

from capybara_collector.analysis.dimensions import TAG
from capybara_collector.store.database import Database
from capybara_collector.store.mutes import is_muted
from capybara_collector.store.queries.clauses import beginning, contains, like_pattern
from capybara_collector.store.queries.periods import PERIODS
from capybara_collector.store.schema import attributes

# What a run has one value of, and the column of `runs` or `dimensions` that holds it.
IN_RUNS = {name: name for name in ("service", "version", "session", "project", "source", "status")} | {
    "user": "user_id"
}
IN_DIMENSIONS = ("environment", "prompt_version", "agent")
LABELS = (*IN_RUNS, *IN_DIMENSIONS)
# What a run may have several of.
LISTS = ("model", "tool", "finding", TAG)
_RUNS_WITH_PROBLEM = "SELECT run FROM findings WHERE fingerprint BETWEEN ? AND ? AND withdrawn = 0"

_ALIASES = {"env": "environment", "prompt": "prompt_version", "service_version": "version", "type": "finding"}
_ALIASES |= {"user_id": "user", "session_id": "session", "finding_type": "finding"}
_SCORE = re.compile(r"(.+?)\s*(?:(<=|>=|!=|==?|<|>)\s*(.*))?", re.DOTALL)

Condition = tuple[str, list[Any]]  # SQL and its parameters


class ScoreCondition(NamedTuple):
    """A filter on one score: a comparison of the run's mean value with a number, or a label that it must have."""

    name: str
    operator: str = ""  # empty for any value
    value: float | str = ""

    @classmethod
    def parse(cls, text: str) -> "ScoreCondition":
        """Parse `helpful<0.5`, `verdict=bad` or a bare name. Raises ValueError."""
        if not (match := _SCORE.fullmatch(text.strip())) or match[1][0] in "<>=!":
            raise ValueError(f"expected NAME<0.5, NAME=LABEL or NAME, not {text!r}")
        name, operator, value = match[1], (match[2] or "").replace("==", "="), match[3] or ""
        with suppress(ValueError):
            if isfinite(number := float(value)):
                return cls(name, operator, number)
        if operator and not (value and operator in ("=", "!=")):
            raise ValueError(f"expected a number after {name}{operator}, not {value!r}")
        return cls(name, operator, value)


class RunFilter(Struct, frozen=True):
    """Selects runs. A run must match every field that is given."""

    everything: bool = False  # also traces that are no agent runs
    finding: str | None = None  # a type, or "any"
    model: str | None = None  # part of a name, in any case
    status: str | None = None
    source: str | None = None
    service: str | None = None
    session: str | None = None
    min_cost: float | None = None  # met by the calls that have a price
    since_ns: int | None = None  # still going at that time
    hide_muted: bool = False  # muted findings neither meet `finding` nor are listed
    until_ns: int | None = None  # started before that time
    version: str | None = None  # the service's
    user: str | None = None
    environment: str | None = None
    where: tuple[tuple[str, str], ...] = ()  # keys and values: of `LABELS`, of `LISTS`, or of any attribute
    scores: tuple[ScoreCondition, ...] = ()
    count_replays: bool = False  # in totals and findings. Lists of runs always have them
    from_ns: int | None = None  # started at that time or later
    problem: str | None = None  # a fingerprint or its start, muted or not
    keys: tuple[int, ...] | None = None  # only these runs

    @property
    def is_selective(self) -> bool:
        """Whether any condition is given, besides the flags."""
        return self != RunFilter(self.everything, hide_muted=self.hide_muted, count_replays=self.count_replays)

    def equalities(self) -> list[tuple[str, str]]:
        """Every key and value that a run must have, from `where` and from the fields that name one."""
        own = ("status", "source", "service", "session", "version", "user", "environment", "finding")
        named = [(key, value) for key in own if (value := getattr(self, key)) is not None]
        return named + [(canonical_key(key), value) for key, value in self.where]

    def sql(self, db: Database, table: Callable[[Any], str]) -> Condition:
        """The filter as a condition on `runs`. `table` is `Reader.exact`."""
        parts = list(self._conditions(db, table))
        return " AND ".join(sql for sql, _ in parts) or "TRUE", [value for _, values in parts for value in values]

    def _conditions(self, db: Database, table: Callable[[Any], str]) -> Iterator[Condition]:
        simple = {
            "is_agent = ?": None if self.everything else 1,
            contains("models"): self.model and like_pattern(self.model),
            "priced_usd >= ?": self.min_cost,
            "end_ns >= ?": self.since_ns,
            "start_ns >= ?": self.from_ns,
            "start_ns < ?": self.until_ns,
        }
        if self.everything:  # A score may come before its run, or name one that never comes.
            yield f"(received > 0 OR id NOT IN (SELECT run FROM {table('scores')}))", []
        yield from ((sql, [value]) for sql, value in simple.items() if value is not None)
        if self.problem:
            yield f"id IN ({_RUNS_WITH_PROBLEM})", [*beginning(self.problem)]
        if self.keys is not None:
            yield f"id IN ({', '.join(f'{key:d}' for key in self.keys) or 'NULL'})", []
        for key, value in self.equalities():
            yield self._equality(db, table, key, value)
        for name, operator, score in self.scores:
            scored = f"SELECT run FROM {table('scores')} WHERE name = ?"
            if isinstance(score, str):
                test = f" AND label <> '' AND label {operator} ?" if operator else ""
            else:
                test = f" GROUP BY run HAVING AVG(value) {operator} ?"
            yield f"id IN ({scored}{test})", [name, score] if operator else [name]

    def _equality(self, db: Database, table: Callable[[Any], str], key: str, value: str) -> Condition:
        if key in IN_RUNS:
            return f"{IN_RUNS[key]} = ?", [value]
        if key == "model":
            return " OR ".join([f"{db.find_text}('\n' || models || '\n', ?) > 0"] * 3).join("()"), model_patterns(value)
        if key in IN_DIMENSIONS:
            query, values = f"SELECT run FROM {table('dimensions')} WHERE {key} = ?", [value]
        elif key == "tool":
            query, values = f"SELECT run FROM {table('calls')} WHERE kind = 'tool' AND name = ?", [value]
        elif key == "finding":
            not_muted = f"AND NOT {is_muted(time.time_ns())}" if self.hide_muted else ""
            query, values = (
                f"SELECT run FROM findings f WHERE withdrawn = 0 {not_muted} AND ? IN (type, 'any')",
                [value],
            )
        else:
            query, values = attributes.with_value(db, table("dimensions"), key, value)
        return f"id IN ({query})", values


def model_patterns(name: str) -> list[str]:
    """What to look for in a run's models, each between line breaks, to find this one or a dated snapshot of it."""
    return [f"\n{name}{after}" for after in ("\n", "-20", "@20")]


def canonical_key(key: str) -> str:
    """The standard name that a key is another spelling of, or else the key as it is."""
    word = key.strip().lower().replace("-", "_")
    word = _ALIASES.get(word, word)
    return next((name for name in (word, word.removesuffix("s")) if name in (*LABELS, *LISTS, *PERIODS)), key.strip())


def parse_where(text: str) -> tuple[str, str]:
    """Parse a `KEY=VALUE` that is not a period. Raises ValueError."""
    key, value = parse_pair(text)
    if key in PERIODS:
        raise ValueError(f"choose a time with --since and --until, or write metadata.{key} for a key of your own")
    return key, value


def parse_pair(text: str) -> tuple[str, str]:
    """Parse `KEY=VALUE`. A bare word is a tag. Raises ValueError."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or key.endswith(("!", "<", ">")):
        raise ValueError(f"expected KEY=VALUE, not {text!r}")
    return (canonical_key(key), value) if equals else (TAG, key)
