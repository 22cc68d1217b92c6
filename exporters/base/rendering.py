"""The base of exporters that keep files in step with the runs that reach them."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from capybara_collector.exporters.base.private_store import PrivateStore
from capybara_collector.exporters.base.store_exporter import StoreExporter
from capybara_collector.pipeline.batch import Batch, DataType
from capybara_collector.pipeline.component import Context, Exporter, S
from capybara_collector.pipeline.erasure.contracts import Erasure, KeptRuns, Matches, OnThread, Wanted
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.store.write.batch import WriteBatch

UNKNOWN_OUTPUT = "it is not known where its output is. Name the pipeline's file with -c"

_STORE = "runs.db"
_LEAST_REST = 1.0
_REST_PER_WORK = 5  # so that rendering takes a fixed share of a core, however long the runs grow


class _Output:
    """An exporter's files, as `BlockingRuns`. Runs are found in its store."""

    def __init__(self, take_out: Callable[[frozenset[str]], None]) -> None:
        self._take_out = take_out

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        return iter(())

    def erase(self, erasure: Erasure) -> None:
        self._take_out(erasure.traces)


class RenderingExporter(Exporter[S]):
    """It stores each batch in a private store, and renders from that in the background and at the drain."""

    data_types = frozenset({DataType.TRACES, DataType.LOGS})

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        self._store = PrivateStore(context.id)
        self._group_commit = GroupCommitWriter(context.id, self._store.write)
        self._rendering = asyncio.Lock()
        self._changed = True

    @property
    @abstractmethod
    def output(self) -> str:
        """What it writes, for a message."""

    @abstractmethod
    def prepare(self, store: Path) -> None:
        """Called once, off the event loop. What it raises stops the pipeline from starting."""

    @abstractmethod
    def render(self) -> Iterator[bool]:
        """Bring the output up to date, off the event loop. Yields True wherever it may be left off."""

    @abstractmethod
    def take_out(self, traces: frozenset[str]) -> None:
        """Take these runs, which its store no longer has, out of the output. Called off the event loop."""

    @classmethod
    @abstractmethod
    def take_out_of(cls, output: Path | None, store: Path, traces: frozenset[str]) -> None:
        """The same for an instance that is not running. `output` is None if it is not known."""

    @property
    def kept_runs(self) -> KeptRuns:
        return OnThread(self._store, _Output(self.take_out), call=self._group_commit.call, lock=self._rendering)

    @classmethod
    @asynccontextmanager
    async def kept_runs_in(cls, folder: Path, output: Path | None) -> AsyncIterator[KeptRuns]:
        with closing(PrivateStore(folder.name)) as store:
            store.open(folder / _STORE)
            yield OnThread(store, _Output(partial(cls.take_out_of, output, folder / _STORE)))

    async def start(self) -> None:
        path = self.context.folder() / _STORE
        await self._group_commit.call(lambda: self._store.open(path))
        if peer := next((each for each in self.peers if isinstance(each, StoreExporter)), None):
            peer.readers.append(
                await self._group_commit.call(partial(self._store.share, peer.settings.store_location()))
            )
        await asyncio.to_thread(self.prepare, path)
        self.context.spawn(self._keep_current())

    async def export(self, batch: Batch) -> None:
        """A batch is safe once it is stored: the output is made from the store, after a crash too."""
        views = batch.views
        if views and (shared := self._store.shared):
            unshared = await self._group_commit.call(partial(shared.unshared, [*{view.trace for view in views}]))
            views = [view for view in views if view.trace in unshared]
        if (findings := batch.findings) or views:
            await self._group_commit.commit(WriteBatch.of(batch.source, views, findings))
            self._changed = True

    async def drain(self) -> None:
        await self._render(last=True)
        shared, self._store.shared = self._store.shared, None
        if shared:  # SQLite removes the store's log only if its writer is the last to close
            await self._group_commit.call(shared.close)

    async def stop(self) -> None:
        await self._group_commit.close(self._store.close)

    async def _keep_current(self) -> None:
        while True:
            began, shared = time.process_time(), self._store.shared
            if self._changed or (shared and await self._group_commit.call(shared.has_changed)):
                self._changed = False
                try:
                    await self._render(last=False)
                    while await self._trim():
                        pass
                except RetryableError as error:
                    self._changed = True
                    self.log.warning("%s; it will be tried again", error)
            await asyncio.sleep(max(_LEAST_REST, (time.process_time() - began) * _REST_PER_WORK))

    async def _trim(self) -> bool:
        async with self._rendering:
            return await self._group_commit.call(self._store.trim)

    async def _render(self, last: bool) -> None:
        """In small steps, so that it can be cancelled between them."""
        async with self._rendering:
            try:
                copying = self._store.copy_shared()
                while await self._group_commit.call(partial(next, copying, False)):
                    pass
                while await self._group_commit.call(lambda: self._store.summarise(everything=last)):
                    pass
                steps = self.render()
                while await asyncio.to_thread(next, steps, False):
                    pass
            except (OSError, CapybaraError) as error:
                raise RetryableError(f"cannot write {self.output}: {error}") from error
