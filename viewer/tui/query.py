"""Parses and runs the search box's queries, such as `finding:loop since:1d refund`."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple, get_args

from capybara_collector.report.units import parse_since
from capybara_collector.store.queries.keys import why_empty
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.store.queries.run_filter import ScoreCondition, parse_where
from capybara_collector.store.reader import RunFilter
from capybara_collector.store.write.summary import Status

MOST_HITS = 500


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {' or '.join(choices)}, not {text!r}")
        return text.lower()

    return parse


def _yes(text: str) -> bool:
    return _one_of("yes", "no")(text) == "yes"


def _dollars(text: str) -> float:
    if not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)", text):
        raise ValueError(f"expected dollars, such as 0.25, not {text!r}")
    return float(text.removeprefix("$"))


# The options of `capybara runs`, and the fields of `RunFilter` that they set.
FILTERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "finding": ("finding", str.lower),
    "status": ("status", _one_of(*get_args(Status))),
    **{name: (name, str) for name in ("model", "service", "version", "session", "user", "source", "environment")},
    "where": ("where", parse_where),
    "score": ("scores", ScoreCondition.parse),
    "since": ("since_ns", parse_since),
    "from": ("from_ns", parse_since),
    "until": ("until_ns", parse_since),
    "min-cost": ("min_cost", _dollars),
    "all": ("everything", _yes),
    "muted": ("hide_muted", lambda text: not _yes(text)),
    "replays": ("count_replays", _yes),
    "problem": ("problem", str.lower),
}
_ALIASES = {"env": "environment", "service-version": "version"}
_REPEATABLE = ("where", "scores")
# A value may be quoted as a whole or in part, as in where:team="night shift".
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_TERM = re.compile(rf"(?<!\S)({'|'.join([*FILTERS, *_ALIASES])}):((?:{_QUOTED.pattern}|\S)+)", re.IGNORECASE)


def _terms(text: str) -> list[tuple[str, str]]:
    """Each filter's name and unquoted value."""

    def unquoted(quoted: re.Match[str]) -> str:
        return re.sub(r'\\(["\\])', r"\1", quoted[1])

    found = ((name.lower(), _QUOTED.sub(unquoted, value)) for name, value, _ in _TERM.findall(text))
    return [(_ALIASES.get(name, name), value) for name, value in found]


def _text_of(terms: Iterable[tuple[str, str]]) -> str:
    def quoted(value: str) -> str:
        return value if re.fullmatch(r'[^\s"]+', value) else '"{}"'.format(re.sub(r'(["\\])', r"\\\1", value))

    return " ".join(f"{name}:{quoted(value)}" for name, value in terms)


class Listing(NamedTuple):
    """The runs that a query matched."""

    keys: list[int]
    excerpts: dict[int, str]  # by key, after a search
    others: int = 0  # traces that are no agent runs, counted only where there are no runs
    why_empty: str = ""  # if a filter names a key or a score that no run has


class Query(NamedTuple):
    """A parsed search: run filters and a phrase."""

    text: str = ""
    wanted: RunFilter = RunFilter(hide_muted=True)
    phrase: str = ""

    @staticmethod
    def parse(text: str) -> "Query":
        """Parse the search text. Raises ValueError, naming the invalid filter."""
        fields: dict[str, Any] = {"hide_muted": True}
        for name, value in _terms(text):
            field, parse = FILTERS[name]
            try:
                fields[field] = (*fields.get(field, ()), parse(value)) if field in _REPEATABLE else parse(value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return Query(text.strip(), RunFilter(**fields), " ".join(_TERM.sub("", text).split()).strip('"'))

    @property
    def filters(self) -> str:
        """The search's text without its phrase."""
        return _text_of(_terms(self.text))

    def narrowed(self, filters: dict[str, str]) -> "Query":
        """The search's filters, with these added or put in their place. An empty value removes one."""
        kept = [term for term in _terms(self.text) if term[0] not in filters or FILTERS[term[0]][0] in _REPEATABLE]
        return Query.parse(_text_of(dict.fromkeys([*kept, *(term for term in filters.items() if term[1])])))

    def run(self, reader: LiveReader, limit: int | None = None) -> Listing:
        keys = reader.run_keys(self.wanted, limit)
        if not (keys or self.text):
            return Listing([], {}, reader.count_runs(RunFilter(everything=True)))
        if not keys and (self.wanted.where or self.wanted.scores):
            return Listing([], {}, why_empty=why_empty(reader, self.wanted))
        if not self.phrase:
            return Listing(keys, {})
        allowed = set(keys)
        hits = islice((hit for hit in reader.search(self.phrase) if hit.run in allowed), MOST_HITS)
        excerpts = {hit.run: hit.excerpt for hit in hits}
        return Listing([key for key in keys if key in excerpts], excerpts)


def pattern_of(phrase: str) -> re.Pattern[str] | None:
    """Compile a regex that finds the phrase in any case, with any punctuation between its words."""
    words = phrase.split()
    return re.compile("({})".format(r"[\W_]+".join(map(re.escape, words))), re.IGNORECASE) if words else None
