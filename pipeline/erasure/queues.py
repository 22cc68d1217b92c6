"""Finds and erases runs in an exporter's persistent queue and dead-letter queue."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from functools import cached_property
from pathlib import Path
from typing import Any

from capybara_collector.pipeline.batch import REQUEST_TYPES, Batch, DataType
from capybara_collector.pipeline.component import Context, Processor
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.erasure.blocklist import without
from capybara_collector.pipeline.erasure.contracts import Erasure, KeptRuns, Matches, Wanted, users_in
from capybara_collector.pipeline.model import Step
from capybara_collector.pipeline.partition import items
from capybara_collector.pipeline.plan import ComponentPlan, Plan
from capybara_collector.pipeline.sending.queue import DurableQueue, Edit
from capybara_collector.pipeline.storage.state import State


class BatchMatcher:
    """Finds the wanted runs in a queued batch.

    It normalises the batch to learn its users and sessions: by the configuration's conventions, else the built-in ones.
    """

    def __init__(self, plan: Plan | None) -> None:
        self._plan = plan

    async def matches(self, batch: Batch, wanted: Wanted) -> Matches:
        for processor in self._processors:
            await processor.process(batch)
        steps: dict[str, list[Step]] = {item.trace_id.hex(): [] for item in items(batch)}
        users: dict[str, set[str]] = defaultdict(set)
        for view in batch.views:
            steps.setdefault(view.trace, []).append(view.step)
            users[view.trace] |= users_in(view.attributes) | users_in(view.resource)
        return {match for trace, own in steps.items() for match in wanted.matches(trace, own, users[trace])}

    @cached_property
    def _processors(self) -> list[Processor[Any]]:
        pipelines = self._plan.pipelines if self._plan else ()
        planned = {each.id: each for pipeline in pipelines for each in pipeline.processors if each.type.gives_meaning}
        if not planned:
            types = {name: point.load() for name, point in installed("processors").items()}
            planned = {
                id: ComponentPlan(id, cls, cls.settings_type()) for id, cls in types.items() if cls.gives_meaning
            }
        return [each.type(each.settings, Context.detached(id, State(Path()))) for id, each in planned.items()]


class QueuedRuns:
    """`KeptRuns` for a queue. `rewrite` edits its batches and compacts it."""

    def __init__(self, queue: DurableQueue, rewrite: Callable[[Edit], Awaitable[None]], matcher: BatchMatcher) -> None:
        self._queue, self._rewrite, self._matcher = queue, rewrite, matcher

    async def find(self, wanted: Wanted) -> Matches:
        found: Matches = set()

        async def search(data_type: DataType, wire: bytes) -> None:
            if data_type is not DataType.METRICS:
                found.update(await self._matcher.matches(_batch(data_type, wire), wanted))

        await self._queue.scan(search)
        return found

    async def erase(self, erasure: Erasure) -> None:
        """Rewrite the queue only if it holds an erased run, since rewriting restarts the requests in flight."""
        traces, is_there = set(map(bytes.fromhex, erasure.erased)), False

        async def edit(data_type: DataType, wire: bytes) -> bytes | None:
            left = without(_batch(data_type, wire), traces)
            return left.wire if left else None

        async def search(data_type: DataType, wire: bytes) -> None:
            nonlocal is_there
            is_there = is_there or await edit(data_type, wire) != wire

        if traces:
            await self._queue.scan(search)
        await (self._rewrite(edit) if is_there else self._queue.compact())


@asynccontextmanager
async def queued_runs_in(folder: Path, matcher: BatchMatcher, must_lock: bool) -> AsyncIterator[KeptRuns]:
    """Open a queue that no exporter has open. `must_lock` is false if this process has locked its directory."""
    with closing(State(folder.parent)) as state:
        if must_lock:
            state.lock()
        queue = DurableQueue(folder, DataType, dead_letter_limit=0)

        async def rewrite(edit: Edit) -> None:
            await queue.rewrite(edit)
            await queue.compact()

        try:
            yield QueuedRuns(queue, rewrite, matcher)
        finally:
            await queue.close()


def _batch(data_type: DataType, wire: bytes) -> Batch:
    return Batch(data_type, REQUEST_TYPES[data_type].FromString(wire), "queue", wire)
