"""Queries on single findings."""

from typing import Any, get_args

from msgspec import Struct

from capybara_collector.pipeline.model import Severity
from capybara_collector.store.database import Database
from capybara_collector.store.mutes import is_muted
from capybara_collector.store.queries.clauses import limit_clause, lowered
from capybara_collector.store.queries.run_filter import Condition, RunFilter

SEVERITIES: tuple[Severity, ...] = get_args(Severity)  # the least first
SEVERITY_RANK = f"CASE f.severity {' '.join(f'WHEN {name!r} THEN {n}' for n, name in enumerate(SEVERITIES))} END"


class FindingRow(Struct, gc=False):
    """A stored finding, with the ids and names needed to show it."""

    run_key: int
    run_own_id: str
    trace: str
    span: str  # its own id, if it has one
    span_id: str
    span_name: str  # empty until the span comes
    id: str
    type: str
    severity: Severity
    summary: str
    fingerprint: str
    time_ns: int
    service: str
    version: str
    tool: str
    rule: str
    evidence: list[str]
    muted: bool

    @property
    def run(self) -> str:
        return self.run_own_id or self.trace


class FindingFilter(Struct, frozen=True):
    """Selects findings, which must match every field given. A gate uses `FindingFilter(muted=False, severity=...)`."""

    muted: bool | None = None
    severity: Severity | None = None  # or worse
    type: str | None = None
    service: str | None = None
    fingerprint: str | None = None
    since_ns: int | None = None
    arrived_after: int | None = None
    run: int | None = None
    runs: RunFilter | None = None  # applied by `Reader.finding_condition`

    def sql(self, now: int) -> tuple[str, list[Any]]:
        """The filter as an SQL condition on the finding aliased `f`, and its parameters."""
        parts = {
            "f.withdrawn = ?": 0,
            f"CAST({is_muted(now)} AS INTEGER) = ?": self.muted,
            f"{SEVERITY_RANK} >= ?": self.severity and SEVERITIES.index(self.severity),
            "LOWER(f.type) = ?": self.type and lowered(self.type),
            "f.service = ?": self.service,
            "f.fingerprint = ?": self.fingerprint,
            "f.time_ns >= ?": self.since_ns,
            "f.arrival > ?": self.arrived_after,
            "f.run = ?": self.run,
        }
        given = {condition: value for condition, value in parts.items() if value is not None}
        return " AND ".join(given), list(given.values())


EVERY_FINDING = FindingFilter()


def select(db: Database, condition: Condition, now: int, limit: int | None) -> list[FindingRow]:
    """The matching findings, newest first."""
    where, values = condition
    # The few that have just arrived are quicker to sort than to pick out of the index of times.
    # Otherwise SQLite uses that index only if the time has a bound.
    time = "+f.time_ns" if "f.arrival" in where else "f.time_ns"
    rows = db.execute(
        f"""
        SELECT f.run, r.own_id, r.trace, COALESCE(NULLIF(s.own_id, ''), f.span), f.span, COALESCE(s.name, ''),
            f.id, f.type, f.severity, f.summary, f.fingerprint, f.time_ns, f.service, f.version, f.tool, f.rule,
            f.evidence, {is_muted(now)}
        FROM findings f JOIN runs r ON r.id = f.run
        LEFT JOIN spans s ON s.run = f.run AND s.span = f.span AND s.event = 0
        WHERE {where} AND {time} >= 0 ORDER BY {time} DESC, r.trace, f.id{limit_clause(limit)}
        """,
        values,
    )
    found = [FindingRow(*row) for row in rows]
    own_ids = _own_ids(db, {(each.run_key, span) for each in found for span in str(each.evidence).split()})
    for finding in found:
        finding.evidence = [own_ids.get((finding.run_key, span), span) for span in str(finding.evidence).split()]
        finding.muted = bool(finding.muted)
    return found


def count(db: Database, condition: Condition) -> int:
    where, values = condition
    return int(db.value(f"SELECT COUNT(*) FROM findings f WHERE {where}", values))


def _own_ids(db: Database, spans: set[tuple[int, str]]) -> dict[tuple[int, str], str]:
    query = "SELECT run, span, own_id FROM spans WHERE (run, span) IN {rows} AND event = 0 AND own_id <> ''"
    return {(run, span): own_id for run, span, own_id in db.select(query, list(spans))}
