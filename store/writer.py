"""Writes spans and findings, and keeps the runs' summaries up to date. For use from one thread."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..pipeline.model import Finding, Step
from . import bulk, codec
from .bodies import BodyWriter
from .database import open_to_write, pragma, transaction
from .ids import LATEST
from .spans import SpanRows
from .summary import Summaries

if TYPE_CHECKING:
    from ..pipeline.view import View

_SPANS_PER_REFRESH = 4000
_RUNS_PER_REFRESH = 1024
_STEPS_KEPT = 8192

# A summary is due at once when a root comes, else shortly. It waits longer the more spans it took last time, so
# that a long run which keeps growing costs a fixed share of a core.
_OPEN_RUN_WAIT_MS = 2000
_OUTRANKS = "(excluded.own_id, excluded.source) > (runs.own_id, runs.source)"
_DUE = "excluded.due_ms + 2 * runs.spans"
_TOUCH_RUNS = f"""
    INSERT OR FAIL INTO runs (trace, own_id, source, due_ms) VALUES {{rows}} ON CONFLICT (trace) DO UPDATE SET
        own_id = CASE WHEN {_OUTRANKS} THEN excluded.own_id ELSE runs.own_id END,
        source = CASE WHEN {_OUTRANKS} THEN excluded.source ELSE runs.source END,
        due_ms = CASE WHEN runs.due_ms IS NULL OR {_DUE} < runs.due_ms THEN {_DUE} ELSE runs.due_ms END
    RETURNING trace, id
"""

# Every column takes part, so that two findings of one revision settle the same way in either order.
_RANKED = (
    "revision",
    "withdrawn",
    "time_ns",
    "severity",
    "summary",
    "evidence",
    "fingerprint",
    "service",
    "version",
    "tool",
)
_OLD, _NEW = (", ".join(f"{table}.{column}" for column in _RANKED) for table in ("findings", "excluded"))
_UPSERT_FINDINGS = f"""
    INSERT INTO findings VALUES {{rows}}
    ON CONFLICT (run, id) DO UPDATE SET ({", ".join(_RANKED)}) = ({_NEW}) WHERE ({_NEW}) > ({_OLD})
"""


class Delivery(NamedTuple):
    source: str
    views: Sequence[View]
    findings: Sequence[Finding] = ()


class Writer:
    """Its methods raise sqlite3.Error or OSError while the store is locked, full or failing, and write nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.db = open_to_write(path)
        self._file = path.stat().st_ino
        self.bodies = BodyWriter(self.db)
        self._data_version = 0
        self._written: dict[int, list[Step]] = defaultdict(list)  # all the steps of runs not summarised yet

    def close(self) -> None:
        self.db.close()

    @property
    def is_orphaned(self) -> bool:
        """The file was deleted or replaced, so nobody would see what is written to it."""
        try:
            return self.path.stat().st_ino != self._file
        except FileNotFoundError:
            return True

    def write(self, deliveries: Sequence[Delivery]) -> None:
        """All or nothing, and on disk when it returns. Writing the same again changes nothing."""
        with self.transaction():
            (last_run,) = self.db.execute("SELECT COALESCE(MAX(id), 0) FROM runs").fetchone()
            runs = self._touch_runs(deliveries)
            spans = SpanRows()
            for delivery in deliveries:
                for view in delivery.views:
                    spans.add(run := runs[view.trace], view)
                    if run > last_run or run in self._written:
                        self._written[run].append(view.step)
            spans.write(self.db, self.bodies)
            findings = [_finding_row(runs[f.trace], f) for delivery in deliveries for f in delivery.findings]
            bulk.execute(self.db, _UPSERT_FINDINGS, findings)
        if sum(map(len, self._written.values())) > _STEPS_KEPT:
            self._written.clear()

    def refresh(self, everything: bool = False) -> bool:
        """Summarise some of the stale runs that are due, or of all. True if that left some for another call."""
        keys = self.db.execute(
            "SELECT id FROM runs WHERE due_ms <= ? ORDER BY due_ms LIMIT ?",
            (2**62 if everything else _now_ms(), _RUNS_PER_REFRESH),
        ).fetchall()
        if not keys:
            return False
        with self.transaction():
            summaries = Summaries(self.db)
            for (key,) in keys:
                summaries.add(key, self._written.pop(key, None))
                if summaries.spans >= _SPANS_PER_REFRESH:
                    break
            summaries.write()
        return summaries.spans >= _SPANS_PER_REFRESH or len(keys) == _RUNS_PER_REFRESH

    def index_words(self) -> None:
        """Of the newest messages, which would else wait for more to come. Search finds them either way."""
        with self.transaction():
            self.bodies.index_words()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with transaction(self.db):
                if (version := pragma(self.db, "data_version")) != self._data_version:
                    self._data_version = version
                    self._written.clear()
                yield
        except BaseException:
            self._written.clear()
            self.bodies.forget()
            raise

    def _touch_runs(self, deliveries: Sequence[Delivery]) -> dict[str, int]:
        """The key of each trace's run, created if need be, and marked stale if it gets spans."""
        origins: dict[str, tuple[str, str]] = {}
        rooted = set()
        for source, views, findings in deliveries:
            for finding in findings:
                origins.setdefault(finding.trace, ("", ""))
            for trace, own_id in dict.fromkeys([(view.trace, view.own_run_id) for view in views]):
                # An id that no command line could name gives way to the trace id.
                usable = source != "otlp" and own_id != LATEST and "\0" not in own_id
                origins[trace] = max(origins.get(trace, ("", "")), (own_id if usable else "", source))
            rooted.update([view.trace for view in views if not (view.step.parent or view.step.event)])
        now = _now_ms()
        rows = [
            (trace, own_id, source, None if not source else now if trace in rooted else now + _OPEN_RUN_WAIT_MS)
            for trace, (own_id, source) in origins.items()
        ]
        return dict(bulk.execute(self.db, _TOUCH_RUNS, rows))


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _finding_row(run: int, f: Finding) -> bulk.Row:
    ranked = (f.revision, +f.withdrawn, f.time, f.severity, f.summary, " ".join(f.evidence))
    return codec.cleaned((run, f.id, *ranked, f.span, f.type, f.fingerprint, f.service, f.version, f.tool, f.rule))
