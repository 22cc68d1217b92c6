"""Groups findings into problems. A problem is all the findings that share a fingerprint."""

from collections import defaultdict
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Severity
from capybara_collector.store.database import Database
from capybara_collector.store.queries import findings
from capybara_collector.store.queries.findings import SEVERITIES, SEVERITY_RANK, FindingFilter, FindingRow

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
    def urgency(self) -> tuple[bool, int, float, int, int]:
        weight = _WEIGHTS[self.severity]
        return self.new and weight > 0, weight * self.runs, self.wasted_usd or 0, self.runs, self.count


def ranked(db: Database, runs: str, wanted: FindingFilter, now: int) -> list[Problem]:
    """The problems among the wanted findings, the most urgent first. `runs` is `Reader.exact_runs`."""
    where, values = wanted.sql(now)
    # A version 1 store, which is read as it is, lacks the column.
    waste = "f.wasted_usd" if db.execute("SELECT 1 FROM meta WHERE key = 'has_wasted_usd'") else "CAST(NULL AS REAL)"
    rows = db.execute(
        f"""
        SELECT fingerprint, MAX(worst), SUM(occurrences), COUNT(*), COALESCE(SUM(priced_usd), 0.0),
            SUM(unpriced_calls), COUNT(cost_usd), SUM(wasted), MIN(service), MAX(service)
        FROM (
            SELECT f.run, f.fingerprint, MAX({SEVERITY_RANK}) AS worst, COUNT(*) AS occurrences,
                SUM({waste}) AS wasted
            FROM findings f WHERE {where} GROUP BY f.run, f.fingerprint
        ) hits JOIN {runs} ON id = hits.run
        GROUP BY fingerprint ORDER BY fingerprint
        """,
        values,
    )
    deployed = _latest_versions(db, runs) if rows else {}
    totals = _runs_by_service(db, runs, wanted) if rows else {}
    problems = []
    for fingerprint, worst, count, affected, usd, unpriced, priced_runs, wasted, service, last_service in rows:
        [latest] = findings.select(db, replace(wanted, fingerprint=fingerprint).sql(now), now, 1)
        first = first_seen(db, fingerprint)
        assert first
        new = first.version == deployed.get(latest.service) and _only_in(db, fingerprint, first.version)
        cost = usd if priced_runs and not unpriced else None
        total = totals.get(service, 0) if service == last_service else sum(totals.values())
        figures = count, affected, usd, unpriced, cost, wasted, affected / max(total, affected)
        problems.append(Problem(latest, first, new, SEVERITIES[worst], *figures))
    return sorted(problems, key=lambda problem: problem.urgency, reverse=True)


def _runs_by_service(db: Database, runs: str, wanted: FindingFilter) -> dict[str, int]:
    """How many agent runs each service had in the period that the filter selects."""
    if wanted.run is not None:
        return {}
    query = f"SELECT service, COUNT(*) FROM {runs} WHERE is_agent = 1 AND end_ns >= ? GROUP BY service"
    return {row[0]: row[1] for row in db.execute(query, [wanted.since_ns or 0])}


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


def beginning(prefix: str) -> tuple[str, str]:
    """The bounds for BETWEEN that select the fingerprints with this prefix."""
    return prefix, prefix + "g"


def _latest_versions(db: Database, runs: str) -> dict[str, str]:
    """For each service that has had several versions, the last to appear. Old and new often run side by side."""
    rows = db.execute(
        f"""
        SELECT service, version FROM (
            SELECT service, version, MIN(start_ns) AS first FROM {runs} WHERE start_ns > 0 GROUP BY 1, 2
            UNION ALL -- for a service that is never a run's root
            SELECT service, version, MIN(time_ns) FROM findings GROUP BY 1, 2
        ) seen GROUP BY service, version ORDER BY MIN(first), version
        """
    )
    versions = defaultdict(list)
    for service, version in rows:
        versions[service].append(version)
    return {service: later[-1] for service, each in versions.items() if (later := list(filter(None, each[1:])))}


def _only_in(db: Database, fingerprint: str, version: str) -> bool:
    query = "SELECT 1 FROM findings WHERE fingerprint = ? AND withdrawn = 0 AND version <> ? LIMIT 1"
    return not db.execute(query, (fingerprint, version))
