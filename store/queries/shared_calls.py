"""Reads the model calls that a run shares with other runs. `write/call_keys.py` finds the candidates."""

from collections import defaultdict

from capybara_collector.analysis.calls.across_runs import CallRecord, SharedCalls, join_across_runs
from capybara_collector.analysis.tree import Tree
from capybara_collector.store.database import Database
from capybara_collector.store.schema import codec

_SHARED = "SELECT key, run, span FROM shared_keys WHERE run IN {rows}"
_INDEXED = "SELECT run, span FROM call_keys WHERE key IN {rows}"
_OUTLINES = "SELECT run, trace, outline FROM spans JOIN runs ON id = run WHERE (run, span) IN {rows}"


def read_shared_calls(db: Database, runs: list[int]) -> dict[int, SharedCalls]:
    """The shared calls of each of these runs that has any. Most have none."""
    if not (own := db.select(_SHARED, runs)):
        return {}
    indexed = set(db.select(_INDEXED, list({key for key, _, _ in own})))
    steps = defaultdict(list)
    for run, trace, outline in db.select(_OUTLINES, list(indexed.union((run, span) for _, run, span in own))):
        steps[run, trace].append(codec.read_step(outline))
    shared = join_across_runs(
        CallRecord(trace, step, (run, step.span) in indexed)
        for (run, trace), with_events in steps.items()
        for step in Tree(with_events).steps
        if step.kind == "llm"
    )
    wanted = set(runs)
    return {run: shared[trace] for run, trace in steps if run in wanted and trace in shared}
