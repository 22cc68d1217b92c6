"""Writes spans and findings, and keeps the runs' summaries up to date. For use from one thread."""

import os
import time
from collections import Counter
from collections.abc import Sequence

from capybara_collector.pipeline.limits import MAX_RUN_STEPS
from capybara_collector.pipeline.model import Finding, Step
from capybara_collector.store.database import Database, Row, greatest
from capybara_collector.store.queries.clauses import row_of
from capybara_collector.store.queries.run_ids import LATEST
from capybara_collector.store.retention import erasures
from capybara_collector.store.schema import codec
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.delta import DeltaDecoder
from capybara_collector.store.write.spans import write_spans
from capybara_collector.store.write.summary import Summaries, in_groups

_RUNS_PER_REFRESH = 1024
_STEPS_KEPT = MAX_RUN_STEPS // 10
_LONGEST_OWN_ID = 512  # characters, which PostgreSQL's index can hold whatever they are

# A summary is due at once when a root comes, else shortly. It waits longer the more spans it took last time, so
# that a long run which keeps growing costs a fixed share of a core.
_OPEN_RUN_WAIT_MS = 2000
_OUTRANKS = "(excluded.own_id, excluded.source) > (runs.own_id, runs.source)"
_DUE = "excluded.due_ms + 2 * runs.spans"
_RUN_COLUMNS = ("trace", "own_id", "source", "due_ms", "received", "stamp")
_TOUCH_RUN = f"""
    DO UPDATE SET
        own_id = CASE WHEN {_OUTRANKS} THEN excluded.own_id ELSE runs.own_id END,
        source = CASE WHEN {_OUTRANKS} THEN excluded.source ELSE runs.source END,
        due_ms = CASE WHEN runs.due_ms IS NULL OR {_DUE} < runs.due_ms THEN {_DUE} ELSE runs.due_ms END,
        received = runs.received + excluded.received,
        stamp = runs.stamp + 1
    RETURNING trace, id, stamp
"""
_COUNT_SHARED = "DO UPDATE SET received = shared_runs.received + excluded.received"

# Every column takes part, so that two findings of one revision settle the same way in either order.
_RANKED = (
    *("revision", "withdrawn", "time_ns", "severity", "summary", "evidence"),
    *("fingerprint", "service", "version", "tool"),
)
_FINDING_COLUMNS = ("run", "id", *_RANKED, "span", "type", "rule")
_NEW = row_of("excluded", _RANKED)
_REVISE_FINDING = f"DO UPDATE SET ({', '.join(_RANKED)}) = {_NEW} WHERE {_NEW} > {row_of('findings', _RANKED)}"


class Writer:
    """Its methods raise StoreError while the store is locked, full, failing or out of reach, and write nothing."""

    def __init__(self, db: Database) -> None:
        self.db = db
        # To save reading them back: the stamp and steps of runs that are not summarised yet, and their weight.
        self._written: dict[int, tuple[int, list[Step]]] = {}
        self._kept = 0
        self._decoder = DeltaDecoder()
        self._last_run = 0  # that `refresh` has to reach, while it goes through everything

    def write(self, deliveries: Sequence[WriteBatch], key_mark: int = 0, readers: Sequence[str] = ()) -> None:
        """All or nothing, and on disk when it returns. Writing the same again changes nothing.

        `key_mark` stands for the key that the spans' signals were made with. Runs that were erased on request are
        left out. Raises ForgottenError.
        """
        db, first_stamp = self.db, int.from_bytes(os.urandom(8)) >> 2
        decoder, self._decoder = self._decoder, DeltaDecoder()  # until the write has succeeded
        rows = _run_rows(deliveries, first_stamp)
        with db.transaction():
            if erased := set(erasures.erased(db, [row[0] for row in rows])):
                deliveries = [erasures.without(delivery, erased) for delivery in deliveries]
                rows = [row for row in rows if row[0] not in erased]
            touched = db.upsert("runs", _RUN_COLUMNS, rows, "trace", _TOUCH_RUN)
            runs = {trace: key for trace, key, _ in touched}
            decoder.begin({trace: stamp for trace, _, stamp in touched})
            shared = [(runs[trace], reader, received) for trace, *_, received, _ in rows for reader in readers]
            db.upsert("shared_runs", ("run", "reader", "received"), shared, "run, reader", _COUNT_SHARED)
            write_spans(db, deliveries, runs, key_mark, decoder)
            self._write_findings([_finding_row(runs[f.trace], f) for each in deliveries for f in each.findings])
        self._decoder = decoder
        self._remember(deliveries, touched, first_stamp)

    def refresh(self, everything: bool = False) -> bool:
        """Summarise some of the stale runs that are due, or of all. True if that left some for another call."""
        if not everything:
            return self._summarise("due_ms <= ?", _now_ms())
        # Not the runs that other writers add meanwhile, or this might never end.
        self._last_run = self._last_run or self.db.value("SELECT COALESCE(MAX(id), 0) FROM runs")
        if not (more := self._summarise("due_ms IS NOT NULL AND +id <= ?", self._last_run)):
            self._last_run = 0
        return more

    def _summarise(self, condition: str, bound: int) -> bool:
        db, stale = self.db, f"SELECT id, received, stamp FROM runs WHERE {condition} ORDER BY due_ms LIMIT"
        if not db.execute(f"{stale} 1", [bound]):
            return False
        with db.transaction():
            claimed = db.execute(f"{stale} {_RUNS_PER_REFRESH} {db.claiming}", [bound])
            if keys := next(in_groups((key, size) for key, size, _ in claimed), []):
                known = {key: steps for key, _, stamp in claimed[: len(keys)] if (steps := self._take(key, stamp))}
                Summaries(db, keys, known).write()
        return len(keys) < len(claimed) or len(keys) == _RUNS_PER_REFRESH

    def _write_findings(self, rows: list[Row]) -> None:
        if rows:
            self.db.lock("findings")  # so that one who follows them by `arrival` misses none
            self.db.upsert("findings", _FINDING_COLUMNS, greatest(rows, 2, len(_RANKED)), "run, id", _REVISE_FINDING)

    def _remember(
        self, deliveries: Sequence[WriteBatch], touched: list[tuple[str, int, int]], first_stamp: int
    ) -> None:
        """The steps of the runs that nobody else has written to."""
        whole: dict[str, list[Step]] = {}
        for trace, key, stamp in touched:
            if (steps := self._take(key, stamp - 1)) or stamp == first_stamp:
                whole[trace] = steps
                self._written[key] = stamp, steps
        for delivery in deliveries:
            for record in delivery.records:
                if record.trace in whole:
                    whole[record.trace].append(record.step)
        self._kept += len(whole) + sum(map(len, whole.values()))
        if self._kept > _STEPS_KEPT:
            self._written, self._kept = {}, 0

    def _take(self, key: int, stamp: int) -> list[Step]:
        """All the steps of the run at this stamp, or none."""
        if key not in self._written:
            return []
        known_at, steps = self._written.pop(key)
        self._kept -= 1 + len(steps)
        return steps if known_at == stamp else []


def _run_rows(deliveries: Sequence[WriteBatch], stamp: int) -> list[Row]:
    """One for each trace, which is stale if it gets spans."""
    origins: dict[str, tuple[str, str]] = {}
    received: Counter[str] = Counter()
    rooted = set()
    for delivery in deliveries:
        source, records = delivery.source, delivery.records
        for finding in delivery.findings:
            origins.setdefault(finding.trace, ("", ""))
        for (trace, own_id), count in Counter([(each.trace, each.own_run_id) for each in records]).items():
            # An id that no command line could name gives way to the trace id.
            usable = source != "otlp" and own_id != LATEST and "\0" not in own_id and len(own_id) <= _LONGEST_OWN_ID
            origins[trace] = max(origins.get(trace, ("", "")), (own_id if usable else "", source))
            received[trace] += count
        rooted.update([each.trace for each in records if not (each.step.parent or each.step.event)])
    now = _now_ms()
    due = {trace: now if trace in rooted else now + _OPEN_RUN_WAIT_MS for trace in received}
    return [(trace, *origin, due.get(trace), received[trace], stamp) for trace, origin in origins.items()]


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _finding_row(run: int, f: Finding) -> Row:
    ranked = (f.revision, +f.withdrawn, f.time, f.severity, f.summary, " ".join(f.evidence), f.fingerprint)
    return codec.cleaned((run, f.id, *ranked, f.service, f.version, f.tool, f.span, f.type, f.rule))
