"""Defines problems, and finds one by its fingerprint. A problem is all the findings that share one."""

from typing import NamedTuple

from msgspec import Struct

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Severity
from capybara_collector.store.database import Database
from capybara_collector.store.queries.clauses import beginning
from capybara_collector.store.queries.findings import FindingRow

_CANDIDATES = 10
# One stray error must not push a warning in a hundred runs off the screen.
_WEIGHTS = {"note": 0, "warning": 1, "error": 10}


class Occurrence(NamedTuple):
    """When a problem was seen, and in which version of its service."""

    time_ns: int
    version: str


class Problem(Struct, gc=False):
    """The totals for one fingerprint. `first` and `new` cover all time, and the rest only the selected findings."""

    latest: FindingRow
    first: Occurrence
    new: bool  # seen only in its service's latest version, and that is not the service's first
    severity: Severity  # the worst
    count: int
    runs: int
    priced_usd: float  # of those runs, whole
    unpriced_calls: int
    cost_usd: float | None
    wasted_usd: float | None  # what the problem itself cost, in the findings that know it
    share: float  # of its service's runs; of all runs, if it was seen in the runs of several services

    @property
    def urgency(self) -> tuple[bool, int, float, int, int, float]:
        weight = _WEIGHTS[self.severity]
        return self.new and weight > 0, weight * self.runs, self.wasted_usd or 0, self.runs, self.count, self.priced_usd


def first_seen(db: Database, fingerprint: str) -> Occurrence | None:
    query = "SELECT time_ns, version FROM findings WHERE fingerprint = ? AND withdrawn = 0 ORDER BY 1, 2 LIMIT 1"
    return next((Occurrence(*row) for row in db.execute(query, [fingerprint])), None)


def resolve(db: Database, prefix: str) -> str:
    """Expand a prefix to one fingerprint. Raises CapybaraError if it matches none, or several."""
    start = prefix.strip().lower()
    rows = db.execute(
        """
        SELECT fingerprint FROM findings WHERE withdrawn = 0 AND fingerprint BETWEEN ? AND ?
        UNION SELECT fingerprint FROM mutes WHERE fingerprint BETWEEN ? AND ? ORDER BY 1 LIMIT ?
        """,
        (*beginning(start), *beginning(start), _CANDIDATES + 1),
    )
    found: list[str] = [fingerprint for (fingerprint,) in rows] if start else []
    if not found:
        raise CapybaraError(f"no problem's fingerprint starts with {prefix!r}. `capybara findings --group` lists them.")
    if len(found) > 1:
        more = " and more" if len(found) > _CANDIDATES else ""
        raise CapybaraError(f"{prefix!r} matches several problems: {', '.join(found[:_CANDIDATES])}{more}")
    return found[0]
