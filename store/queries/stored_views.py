"""What is needed to judge stored runs again."""

from collections.abc import Iterator
from typing import NamedTuple

from capybara_collector.pipeline.model import Finding
from capybara_collector.pipeline.view import View
from capybara_collector.store.database import Database
from capybara_collector.store.queries.run_progress import held
from capybara_collector.store.queries.stored_run import StoredRun


class StoredViews(NamedTuple):
    views: list[View]  # the spans, each joined with its log events
    findings: list[Finding]  # withdrawn ones too
    key_marks: set[int]  # of the keys that its signals were made with


def revisit(db: Database, key: int, trace: str) -> StoredViews:
    """In a snapshot of its own, so that going through a store never holds back a running pipeline's upkeep."""
    with db.snapshot():
        _, findings = held(db, [trace]).get(trace, (0, []))
        marks = db.execute("SELECT DISTINCT key_mark FROM spans WHERE run = ? AND key_mark <> 0", [key])
        stored = StoredRun(db, key)
        stored.load_all()
        return StoredViews(list(_views(stored)), findings, {mark for (mark,) in marks})


def views_of(db: Database, trace: str) -> list[View]:
    """Empty where the store lacks the run."""
    keys = list(db.execute("SELECT id FROM runs WHERE trace = ?", [trace]))
    return [view for (key,) in keys for view in revisit(db, key, trace).views]


def _views(stored: StoredRun) -> Iterator[View]:
    for step in stored.run.tree.steps:
        view = stored.details(step.span)
        view.inputs, view.outputs = stored.inputs(step.span), stored.outputs(step.span)
        yield view
