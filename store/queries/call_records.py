"""Reads the spans, in any run, that may describe the same model calls as a run's own. See `write/call_keys.py`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from capybara_collector.analysis.calls.across_runs import CallRecord
from capybara_collector.analysis.tree import Tree
from capybara_collector.pipeline.model import Step
from capybara_collector.store.database import Database
from capybara_collector.store.schema import codec

_SHARED = "SELECT run, key, span FROM shared_keys WHERE run IN {rows}"
_HOLDERS = "SELECT key, run, span FROM call_keys WHERE key IN {rows}"
_OUTLINES = "SELECT run, trace, outline FROM spans JOIN runs ON id = run WHERE (run, span) IN {rows}"

Records = tuple[str, Sequence[CallRecord]]  # a run's trace id, and the records
NO_RECORDS: Records = "", ()
_Place = tuple[int, str]  # a run's key and a span's id


def read_records(db: Database, runs: list[int]) -> dict[int, Records]:
    """The records for each of these runs that shares a key with another run. Most share none."""
    if not (shared := db.select(_SHARED, runs)):
        return {}
    holders: dict[int, set[_Place]] = defaultdict(set)
    for key, run, span in db.select(_HOLDERS, list({key for _, key, _ in shared})):
        holders[key].add((run, span))
    places: dict[int, set[_Place]] = defaultdict(set)
    hidden: set[_Place] = set()
    for run, key, span in shared:
        places[run] |= {(run, span), *holders[key]}
        if (run, span) not in holders[key]:
            hidden.add((run, span))
    traces, steps = _read_spans(db, set().union(*places.values()))
    return {
        run: (traces[run], [CallRecord(traces[at[0]], steps[at], at not in hidden) for at in found if at in steps])
        for run, found in places.items()
        if run in traces
    }


def _read_spans(db: Database, places: set[_Place]) -> tuple[dict[int, str], Mapping[_Place, Step]]:
    """The runs' trace ids, and the model calls at these places with their log events merged in."""
    traces, by_run = {}, defaultdict(list)
    for run, trace, outline in db.select(_OUTLINES, list(places)):
        traces[run] = trace
        by_run[run].append(codec.read_step(outline))
    merged = {run: Tree(steps).steps for run, steps in by_run.items()}
    return traces, {(run, step.span): step for run, steps in merged.items() for step in steps if step.kind == "llm"}
