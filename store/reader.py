"""Typed queries on one consistent, read-only view of a store."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database
from capybara_collector.store.mutes import Mute, in_force, is_muted
from capybara_collector.store.opening import opened
from capybara_collector.store.queries import findings, problems, run_ids, search
from capybara_collector.store.queries.clauses import contains, like_pattern, limit_clause
from capybara_collector.store.queries.findings import EVERY_FINDING, FindingFilter
from capybara_collector.store.queries.findings import FindingRow as FindingRow
from capybara_collector.store.queries.problems import Occurrence, Problem
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.write.summary import COLUMNS, Summaries, Summary, in_groups

_CANDIDATES = 10
_CLOCK_SKEW_NS = 3600 * 10**9  # how far ahead a sender's clock may be
_RUN_COLUMNS = f"{COLUMNS}, id, trace, own_id, source"
NEWEST_FIRST = "ORDER BY start_ns DESC, trace"


class RunRow(Summary, gc=False):
    """One run in a list: its summary, its ids and the types of its findings."""

    key: int  # means something only in this store
    trace: str
    own_id: str
    source: str
    findings: list[str] = []  # their types  # noqa: RUF012
    muted_findings: int = 0  # how many were left out of those

    @property
    def id(self) -> str:
        return self.own_id or self.trace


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


@contextmanager
def read_store(location: Location) -> Iterator[Reader]:
    """Open a read-only snapshot of the store. Keep it open briefly, since it delays SQLite's checkpoints."""
    try:
        with opened(location) as db, db.snapshot():
            yield Reader(db)
    except UnicodeEncodeError:
        raise CapybaraError("an id or filter is not valid UTF-8") from None


class Reader:
    """Queries one snapshot of a store for runs, findings and problems. Get one from `read_store`."""

    def __init__(self, db: Database) -> None:
        self.db, self.location = db, db.location
        self._now = time.time_ns()  # mutes expire between views, not within one

    @property
    def store_id(self) -> str:
        return self.db.store_id()

    def runs(self, wanted: RunFilter, limit: int | None = None) -> list[RunRow]:
        """The matching runs, newest first."""
        where, values = conditions(wanted)
        return self.select_runs(f"{where} {NEWEST_FIRST}{limit_clause(limit)}", values, wanted.hide_muted)

    def count_runs(self, wanted: RunFilter) -> int:
        where, values = conditions(wanted)
        return int(self.db.value(f"SELECT COUNT(*) FROM {self.exact_runs} {where}", values))

    def run(self, key: int) -> RunRow:
        return self.select_runs("WHERE id = ?", [key])[0]

    def resolve(self, name: str, everything: bool = False) -> RunRow:
        """The run with this id, or whose id begins so, or the newest agent run for `latest`."""
        if name == run_ids.LATEST:
            # A run dated in the future comes last. Without a bound, SQLite would read every run rather than its index.
            for until in (self._now + _CLOCK_SKEW_NS, 2**63 - 1):
                if newest := self.runs(RunFilter(everything, until_ns=until), 1):
                    return newest[0]
            hint = " --all includes other traces." if self.count_runs(RunFilter(everything=True)) else ""
            raise CapybaraError(f"the store has no agent runs yet.{hint}")
        found = [self.run(key) for key in run_ids.matching(self.db, name, _CANDIDATES + 1)]
        if not found:
            raise CapybaraError(f"no run's id starts with {name!r}. `capybara runs` lists them.")
        if len(found) > 1:
            lines = [f"  {self.short_id(r.key, r.own_id, r.trace)}  {r.label[:60]}" for r in found[:_CANDIDATES]]
            more = ["  and more"] if len(found) > _CANDIDATES else []
            raise CapybaraError("\n".join([f"{name!r} matches several runs:", *lines, *more]))
        return found[0]

    def short_id(self, key: int, own_id: str, trace: str) -> str:
        return run_ids.short_id(self.db, key, own_id, trace)

    def load(self, key: int) -> StoredRun:
        """Load a run's steps. Its content is read on demand."""
        return StoredRun.load(self.db, key)

    def findings(
        self, run: int | None = None, limit: int | None = None, wanted: FindingFilter = EVERY_FINDING
    ) -> list[FindingRow]:
        """The matching findings that have not been withdrawn, newest first."""
        return findings.select(self.db, replace(wanted, run=run), self._now, limit)

    def count_findings(self, run: int | None = None, wanted: FindingFilter = EVERY_FINDING) -> int:
        return findings.count(self.db, replace(wanted, run=run), self._now)

    def last_arrival(self) -> int:
        """The number of the newest finding. Pass it as `arrived_after` to get only later ones."""
        return int(self.db.value("SELECT COALESCE(MAX(arrival), 0) FROM findings"))

    def problems(self, run: int | None = None, wanted: FindingFilter = EVERY_FINDING) -> list[Problem]:
        """The findings grouped by fingerprint, the most urgent first."""
        return problems.ranked(self.db, self.exact_runs, replace(wanted, run=run), self._now)

    def first_seen(self, fingerprint: str) -> Occurrence | None:
        return problems.first_seen(self.db, fingerprint)

    def fingerprint(self, prefix: str) -> str:
        """Expand a prefix to the one fingerprint, of a finding or a mute, that starts with it."""
        return problems.resolve(self.db, prefix)

    def mutes(self) -> dict[str, Mute]:
        """The mutes that have not expired, by fingerprint, newest first."""
        return in_force(self.db, self._now)

    def search(self, phrase: str) -> Iterator[search.Hit]:
        return search.search(self.db, phrase)

    def select_runs(self, clauses: str, values: list[Any], hide_muted: bool = False) -> list[RunRow]:
        """Query runs with custom SQL. `clauses` is what follows the table's name."""
        rows = self.db.execute(f"SELECT {_RUN_COLUMNS} FROM {self.exact_runs} {clauses}", values)
        runs = [RunRow(*row) for row in rows]
        by_key, hidden = {run.key: run for run in runs}, is_muted(self._now) if hide_muted else "0"
        types = defaultdict(set)
        query = f"SELECT run, type, {hidden} FROM findings f WHERE withdrawn = 0 AND run IN {{rows}}"
        for key, kind, muted in self.db.select(query, list(by_key)):
            if muted:
                by_key[key].muted_findings += 1
            else:
                types[key].add(kind)
        for key, kinds in types.items():
            by_key[key].findings = sorted(kinds)
        return runs

    def exact(self, table: Literal["calls", "spending"]) -> str:
        """An SQL table expression to use in place of this table, with the rows of stale runs recomputed."""
        if self.exact_runs == "runs":
            return table
        settled = f"SELECT * FROM {table} WHERE NOT EXISTS (SELECT 1 FROM fresh_runs WHERE id = run)"
        return f"({settled} UNION ALL SELECT * FROM fresh_{table}) {table}"

    @cached_property
    def exact_runs(self) -> str:
        """An SQL table expression to use in place of `runs`, with stale runs summarised in temporary tables."""
        db = self.db
        if not (stale := db.execute("SELECT id, received FROM runs WHERE due_ms IS NOT NULL")):
            return "runs"
        db.execute("CREATE TEMP TABLE fresh_runs AS SELECT * FROM runs WHERE due_ms IS NOT NULL")
        db.execute("CREATE UNIQUE INDEX fresh_runs_by_id ON fresh_runs (id)")
        for table in ("calls", "spending"):
            db.execute(f"CREATE TEMP TABLE fresh_{table} AS SELECT * FROM {table} LIMIT 0")
            db.execute(f"CREATE INDEX fresh_{table}_by_run ON fresh_{table} (run)")
        for keys in in_groups(stale):
            Summaries(db, keys, {}).write("fresh_")
        # With the condition outside the union, both databases can still go through the runs by an index.
        both = "SELECT * FROM runs UNION ALL SELECT * FROM fresh_runs"
        return f"(SELECT * FROM ({both}) twice WHERE due_ms IS NULL) exact"


def conditions(wanted: RunFilter) -> tuple[str, list[Any]]:
    """Turn a filter into a WHERE clause on runs, which may be empty, and its parameters."""
    not_muted = f"AND NOT {is_muted(time.time_ns())}" if wanted.hide_muted else ""
    parts = {
        "is_agent = ?": None if wanted.everything else 1,
        f"id IN (SELECT run FROM findings f WHERE withdrawn = 0 {not_muted} AND ? IN (type, 'any'))": wanted.finding,
        contains("models"): wanted.model and like_pattern(wanted.model),
        "status = ?": wanted.status,
        "source = ?": wanted.source,
        "service = ?": wanted.service,
        "session = ?": wanted.session,
        "priced_usd >= ?": wanted.min_cost,
        "end_ns >= ?": wanted.since_ns,
        "start_ns < ?": wanted.until_ns,
        "version = ?": wanted.version,
        "user_id = ?": wanted.user,
    }
    given = {condition: value for condition, value in parts.items() if value is not None}
    return ("WHERE " + " AND ".join(given) if given else ""), list(given.values())
