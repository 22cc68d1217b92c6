"""Reads a stored run back as views, so that it can be evaluated again."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from capybara_collector.pipeline.stored_runs import RunProgress, StoredViews
from capybara_collector.pipeline.view import View
from capybara_collector.store.database import Database
from capybara_collector.store.queries.run_progress import read_progress, writer_progress
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.write.writer import Writer


class StoreRunReader:
    """The `RunReader` of a running store. It reads in the writer's process, so it sees every acknowledged write."""

    def __init__(self, with_writer: Callable[..., Awaitable[Any]]) -> None:
        self._with_writer = with_writer

    async def progress(self, traces: Sequence[str]) -> Mapping[str, RunProgress]:
        return await self._with_writer(writer_progress, traces)  # type: ignore[no-any-return]

    async def read(self, trace: str) -> StoredViews:
        return await self._with_writer(_writer_views, trace)  # type: ignore[no-any-return]


def read_views(db: Database, trace: str) -> StoredViews:
    """Read one run. Each call has its own snapshot, so a pass over a store never delays a pipeline's upkeep."""
    with db.snapshot():
        for (key,) in list(db.execute("SELECT id FROM runs WHERE trace = ?", [trace])):
            findings = read_progress(db, [trace])[trace].findings
            marks = set(db.execute("SELECT DISTINCT key_mark FROM spans WHERE run = ? AND key_mark <> 0", [key]))
            stored = StoredRun(db, key)
            stored.load_all()
            return StoredViews(list(_views(stored)), findings, {mark for (mark,) in marks})
    return StoredViews([], [], set())


def _writer_views(writer: Writer, trace: str) -> StoredViews:
    return read_views(writer.db, trace)


def _views(stored: StoredRun) -> Iterator[View]:
    for step in stored.run.tree.steps:
        view = stored.details(step.span)
        view.inputs, view.outputs = stored.inputs(step.span), stored.outputs(step.span)
        yield view
