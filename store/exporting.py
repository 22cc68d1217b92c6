"""The base of the exporters that fill a store. It runs the writer on a thread, and turns failures into refusals."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from ..pipeline.batch import Batch, DataType
from ..pipeline.component import Context, Exporter, Recalled
from ..pipeline.errors import CapybaraError, RetryableError
from ..pipeline.settings import Settings
from ..pipeline.storage.committer import Committer
from ..pipeline.storage.location import Location, resolved
from ..pipeline.view import View
from .database import Database, StoreError
from .held import held
from .opening import explained, open_database
from .reader import Reader
from .revisit import views_of
from .sweeper import Retention, Sweeper
from .writer import Delivery, Writer

_REFRESH_SECONDS = 0.25
_SWEEP_SECONDS = 1.0


class StoreSettings(Settings):
    retention: Retention = Retention()
    """When old runs are deleted."""

    @abstractmethod
    def store_location(self) -> Location: ...


S = TypeVar("S", bound=StoreSettings)
T = TypeVar("T")


class StoreExporter(Exporter[S]):
    data_types = frozenset({DataType.TRACES, DataType.LOGS})

    def __init__(self, settings: S, context: Context) -> None:
        super().__init__(settings, context)
        self._location = settings.store_location()
        self._committer = Committer(context.id, self._write)
        self._writer: Writer | None = None
        self._failing = False
        context.state.store_ids[resolved(self._location)] = ""

    def check_room(self, db: Database) -> None:
        """Raise CapybaraError to refuse a write."""

    async def start(self) -> None:
        with explained("open", self._location):
            await self._committer.call(self._open)
        self.context.spawn(self._keep_fresh())
        self.context.spawn(self._keep_swept())

    async def export(self, batch: Batch) -> None:
        views = batch.views
        if batch.data_type is DataType.LOGS:
            views = [view for view in views if view.inputs or view.outputs or view.step.usage or view.step.finish]
        if (findings := batch.findings) or views:
            await self._committer.commit(Delivery(batch.source, views, findings))

    async def recall(self, traces: Sequence[str]) -> Mapping[str, Recalled]:
        found = await self._committer.call(lambda: self._attempt(lambda writer: held(writer.db, traces)))
        return {trace: Recalled(*each) for trace, each in found.items()}

    async def reread(self, trace: str) -> Sequence[View]:
        return await self._committer.call(lambda: self._attempt(lambda writer: views_of(writer.db, trace)))

    async def drain(self) -> None:
        await self._refresh(everything=True)
        await self._repeat(lambda writer: writer.db.index_words())

    async def stop(self) -> None:
        await self._committer.close(self._close)

    async def _keep_fresh(self) -> None:
        while True:
            await self._refresh(everything=False)
            await asyncio.sleep(_REFRESH_SECONDS)

    async def _keep_swept(self) -> None:
        while True:
            await self._repeat(lambda _: self._sweeper.step())
            await asyncio.sleep(_SWEEP_SECONDS)

    async def _refresh(self, everything: bool) -> None:
        await self._repeat(lambda writer: writer.refresh(everything))

    async def _repeat(self, step: Callable[[Writer], bool | None]) -> None:
        """Upkeep can wait while the store fails: readers work out stale runs and search for themselves."""
        with suppress(RetryableError):
            while await self._committer.call(lambda: self._attempt(step)):
                pass

    def _write(self, deliveries: list[Delivery]) -> None:
        if self._writer and self._writer.db.is_replaced():
            self.log.warning("the store %s was deleted or replaced: opening it again", self._location)
            self._close()
        self._attempt(lambda writer: self._write_if_room(writer, deliveries))
        if self._failing:
            self._failing = False
            self.log.info("writing to the store %s again", self._location)

    def _write_if_room(self, writer: Writer, deliveries: list[Delivery]) -> None:
        self.check_room(writer.db)
        writer.write(deliveries, self.context.state.key_mark)

    def _attempt(self, work: Callable[[Writer], T]) -> T:
        try:
            return work(self._writer or self._open())
        except (StoreError, OSError, CapybaraError) as error:
            problem = f"cannot write to the store {self._location}: {error}"
            if not self._failing:
                self._failing = True
                self.log.warning("%s; senders are asked to retry", problem)
            raise RetryableError(problem, retry_after=1) from error

    def _open(self) -> Writer:
        self._writer = Writer(db := open_database(self._location, write=True))
        self._sweeper = Sweeper(self._writer, self.settings.retention)
        self.context.state.store_ids[resolved(self._location)] = Reader(db).store_id
        return self._writer

    def _close(self) -> None:
        if self._writer:
            self._writer.db.close()
            self._writer = None
