"""Typed queries on one consistent, read-only view of a store."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from capybara_collector.pipeline import limits
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.model import Score
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database
from capybara_collector.store.mutes import Mute, in_force, is_muted
from capybara_collector.store.opening import opened
from capybara_collector.store.queries import findings, problems, run_ids, scores, search
from capybara_collector.store.queries.clauses import limit_clause
from capybara_collector.store.queries.exact_tables import ExactTables
from capybara_collector.store.queries.findings import EVERY_FINDING, FindingFilter
from capybara_collector.store.queries.findings import FindingRow as FindingRow
from capybara_collector.store.queries.long_runs import too_long
from capybara_collector.store.queries.problems import Occurrence
from capybara_collector.store.queries.run_filter import Condition
from capybara_collector.store.queries.run_filter import RunFilter as RunFilter
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.write.summary import COLUMNS, Summary

_CANDIDATES = 10
_CLOCK_SKEW_NS = 3600 * 10**9  # how far ahead a sender's clock may be
_RUN_COLUMNS = f"{COLUMNS}, id, trace, own_id, source"
NEWEST_FIRST = "ORDER BY start_ns DESC, trace"
# What runs can be sorted by, besides `scores.NAME`.
SORT_KEYS = {
    **{name: name for name in ("label", "status", "source", "service", "version", "session", "project", "model")},
    **{name: name for name in ("spans", "llm_calls", "tool_calls", "tokens_in", "tokens_out")},
    "start": "start_ns",
    "duration": "end_ns - start_ns",
    "tokens": "CAST(tokens_in AS DOUBLE PRECISION) + tokens_out",
    "cost": "priced_usd",
    "user": "user_id",
    "id": "COALESCE(NULLIF(own_id, ''), trace)",
    "findings": "(SELECT COUNT(*) FROM findings WHERE run = exact.id AND withdrawn = 0)",
    "environment": "(SELECT environment FROM {dimensions} WHERE run = exact.id)",
}


class RunRow(Summary, gc=False):
    """One run in a list: its summary, its ids and the types of its findings."""

    key: int  # means something only in this store
    trace: str
    own_id: str
    source: str
    findings: list[str] = []  # their types  # noqa: RUF012
    muted_findings: int = 0  # how many were left out of those
    environment: str = ""
    prompt_version: str = ""
    agent: str = ""
    replay_of: str = ""  # the trace id of the run that this one replays
    scores: dict[str, float | str] = {}  # by name  # noqa: RUF012
    severities: dict[str, str] = {}  # the worst of each type in `findings`  # noqa: RUF012

    @property
    def id(self) -> str:
        return self.own_id or self.trace


@contextmanager
def read_store(location: Location) -> Iterator[Reader]:
    """Open a read-only snapshot of the store. Keep it open briefly, since it delays SQLite's checkpoints."""
    try:
        with opened(location) as db, db.snapshot():
            yield Reader(db)
    except UnicodeEncodeError:
        raise CapybaraError("an id or filter is not valid UTF-8") from None


class Reader(ExactTables):
    """Queries one snapshot of a store for runs, findings and problems. Get one from `read_store`."""

    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self.location = db.location
        self.now = time.time_ns()  # mutes expire between views, not within one
        # Set to a dict, it keeps the rollups that aggregate queries read: quicker for several, but it takes memory.
        self.kept_columns: dict[tuple[str, ...], Any] | None = None

    @property
    def store_id(self) -> str:
        return self.db.store_id()

    def conditions(self, wanted: RunFilter) -> Condition:
        """Turn a filter into a WHERE clause on `exact_runs`, and its parameters."""
        condition, values = wanted.sql(self.db, self.exact)
        return f"WHERE {condition}", values

    def runs(
        self, wanted: RunFilter, limit: int | None = None, offset: int = 0, sort: str = "start", ascending: bool = False
    ) -> list[RunRow]:
        """The matching runs, sorted by one of `SORT_KEYS` or by `scores.NAME`. The greatest or newest come first."""
        where, values = self.conditions(wanted)
        if sort.startswith("scores."):
            key = f"(SELECT AVG(value) FROM {self.exact('scores')} WHERE run = exact.id AND name = ?)"
            values = [*values, sort.removeprefix("scores.")]
        elif sort in SORT_KEYS:
            key = SORT_KEYS[sort].format(dimensions=self.exact("dimensions"))
        else:
            raise CapybaraError(f"runs cannot be sorted by {sort!r}, only by {', '.join(SORT_KEYS)} or scores.NAME")
        rest = "" if sort == "start" else " NULLS LAST, start_ns DESC"
        order = f"ORDER BY {key} {'ASC' if ascending else 'DESC'}{rest}, trace"
        page = f"{limit_clause(2**62 if limit is None else limit)} OFFSET {offset:d}"
        return self.select_runs(f"{where} {order}{page}", values, wanted.hide_muted)

    def count_runs(self, wanted: RunFilter, replays: bool = True) -> int:
        where, values = self.conditions(wanted)
        where += "" if replays else f" AND id NOT IN ({self._replays})"
        return int(self.db.value(f"SELECT COUNT(*) FROM {self.exact_runs} {where}", values))

    def run(self, key: int) -> RunRow:
        return self.select_runs("WHERE id = ?", [key])[0]

    def resolve(self, name: str, everything: bool = False) -> RunRow:
        """The run with this id, or whose id begins so, or the newest agent run for `latest`."""
        if name == run_ids.LATEST:
            # A run dated in the future comes last. Without a bound, SQLite would read every run rather than its index.
            for until in (self.now + _CLOCK_SKEW_NS, 2**63 - 1):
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

    def whole(self, run: RunRow) -> RunRow:
        """Return the run, or raise CapybaraError if it is too long to load whole."""
        if too_long(self.db, [run.key]):
            raise CapybaraError(
                f"the run {run.id} has over {limits.MAX_RUN_STEPS:,} spans and log events, which is too many for this "
                "command. `capybara show` prints the first ones, and SQL can read them all."
            )
        return run

    def short_id_of(self, run: RunRow) -> str:
        return self.short_id(run.key, run.own_id, run.trace)

    def short_id(self, key: int, own_id: str, trace: str) -> str:
        return run_ids.short_id(self.db, key, own_id, trace)

    def load(self, key: int) -> StoredRun:
        """Load a run's steps. Its content is read on demand."""
        return StoredRun.load(self.db, key)

    def scores(self, key: int) -> list[Score]:
        """Every score of a run and of its spans, oldest first."""
        return scores.of_runs(self.db, self.exact("scores"), [key]).get(key, [])

    def findings(
        self, run: int | None = None, limit: int | None = None, wanted: FindingFilter = EVERY_FINDING
    ) -> list[FindingRow]:
        """The matching findings that have not been withdrawn, newest first."""
        return findings.select(self.db, self.finding_condition(run, wanted), self.now, limit)

    def count_findings(self, run: int | None = None, wanted: FindingFilter = EVERY_FINDING) -> int:
        return findings.count(self.db, self.finding_condition(run, wanted))

    def finding_condition(self, run: int | None, wanted: FindingFilter) -> Condition:
        """A condition on the finding aliased `f`. Replays are left out, unless one is named or they are asked for."""
        condition, values = replace(wanted, run=run).sql(self.now)
        if run is None and not (wanted.runs and wanted.runs.count_replays):
            condition += f" AND f.run NOT IN ({self._replays})"
        if wanted.runs and wanted.runs.is_selective:
            where, more = self.conditions(wanted.runs)
            return f"{condition} AND f.run IN (SELECT id FROM {self.exact_runs} {where})", values + more
        return condition, values

    def last_arrival(self) -> int:
        """The number of the newest finding. Pass it as `arrived_after` to get only later ones."""
        return int(self.db.value("SELECT COALESCE(MAX(arrival), 0) FROM findings"))

    def first_seen(self, fingerprint: str) -> Occurrence | None:
        return problems.first_seen(self.db, fingerprint)

    def fingerprint(self, prefix: str) -> str:
        """Expand a prefix to the one fingerprint, of a finding or a mute, that starts with it."""
        return problems.resolve(self.db, prefix)

    def mutes(self) -> dict[str, Mute]:
        """The mutes that have not expired, by fingerprint, newest first."""
        return in_force(self.db, self.now)

    def search(self, phrase: str) -> Iterator[search.Hit]:
        return search.search(self.db, phrase)

    def select_runs(self, clauses: str, values: list[Any], hide_muted: bool = False) -> list[RunRow]:
        """Query runs with custom SQL. `clauses` is what follows the table's name."""
        rows = self.db.execute(f"SELECT {_RUN_COLUMNS} FROM {self.exact_runs} {clauses}", values)
        runs = [RunRow(*row) for row in rows]
        by_key, hidden = {run.key: run for run in runs}, is_muted(self.now) if hide_muted else "0"
        types: dict[int, dict[str, str]] = defaultdict(dict)
        query = f"SELECT run, type, severity, {hidden} FROM findings f WHERE withdrawn = 0 AND run IN {{rows}}"
        for key, kind, severity, muted in self.db.select(query, list(by_key)):
            if muted:
                by_key[key].muted_findings += 1
            else:
                types[key][kind] = max(severity, types[key].get(kind, severity), key=findings.SEVERITIES.index)
        for key, kinds in types.items():
            by_key[key].findings, by_key[key].severities = sorted(kinds), kinds
        query = f"SELECT run, environment, prompt_version, agent, replay_of FROM {self.exact('dimensions')}"
        for key, *described in self.db.select(f"{query} WHERE run IN {{rows}}", list(by_key)):
            run = by_key[key]
            run.environment, run.prompt_version, run.agent, run.replay_of = described
        for key, given in scores.of_runs(self.db, self.exact("scores"), list(by_key)).items():
            by_key[key].scores = scores.by_name(given)
        return runs
