"""Parses and runs the search box's queries, such as `finding:loop since:1d refund`."""

import re
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple, get_args

from capybara_collector.report.units import parse_since
from capybara_collector.store.queries.live import LiveReader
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
    **{name: (name, str) for name in ("model", "service", "version", "session", "user", "source")},
    "since": ("since_ns", parse_since),
    "until": ("until_ns", parse_since),
    "min-cost": ("min_cost", _dollars),
    "all": ("everything", _yes),
    "problem": ("problem", str.lower),
}
_TERM = re.compile(rf'(?<!\S)({"|".join(FILTERS)}):(?:"([^"]*)"|(\S+))', re.IGNORECASE)


class Listing(NamedTuple):
    """The runs that a query matched."""

    keys: list[int]
    excerpts: dict[int, str]  # by key, after a search
    others: int = 0  # traces that are no agent runs, counted only where there are no runs


class Query(NamedTuple):
    """A parsed search: run filters, a problem's fingerprint and a phrase."""

    text: str = ""
    wanted: RunFilter = RunFilter(hide_muted=True)
    phrase: str = ""
    problem: str = ""  # the start of a fingerprint

    @staticmethod
    def parse(text: str) -> "Query":
        """Parse the search text. Raises ValueError, naming the invalid filter."""
        fields = {}
        for name, quoted, bare in _TERM.findall(text):
            field, parse = FILTERS[name.lower()]
            try:
                fields[field] = parse(quoted or bare)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        problem, phrase = fields.pop("problem", ""), " ".join(_TERM.sub("", text).split()).strip('"')
        return Query(text.strip(), RunFilter(hide_muted=True, **fields), phrase, problem)

    def run(self, reader: LiveReader, limit: int | None = None) -> Listing:
        keys = reader.run_keys(self.wanted, limit)
        if not (keys or self.text):
            return Listing([], {}, reader.count_runs(RunFilter(everything=True)))
        if self.problem:
            affected = reader.runs_with_problem(self.problem)
            keys = [key for key in keys if key in affected]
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
