"""Runs the store's writer on a thread of its own, and turns its failures into refusals."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ...pipeline.batch import Batch, DataType
from ...pipeline.committer import Committer
from ...pipeline.component import Context, Exporter
from ...pipeline.errors import CapybaraError, RetryableError
from ...store.database import bytes_used
from ...store.reader import read_store
from ...store.writer import Delivery, Writer
from .settings import SqliteSettings
from .sweeper import Sweeper

T = TypeVar("T")

_REFRESH_SECONDS = 0.25
_SWEEP_SECONDS = 1.0


class SqliteExporter(Exporter[SqliteSettings]):
    """Stores runs and findings in a SQLite file, for the commands and viewers to read."""

    settings_type = SqliteSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})

    def __init__(self, settings: SqliteSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._path = settings.store_path()
        self._committer = Committer("sqlite", self._write)
        self._writer: Writer | None = None
        self._failing = False

    async def start(self) -> None:
        try:
            await self._committer.call(self._open)
        except sqlite3.Error as error:
            raise CapybaraError(f"cannot open the store {self._path}: {error}") from error
        self.context.spawn(self._keep_fresh())
        self.context.spawn(self._keep_swept())

    async def export(self, batch: Batch) -> None:
        views = batch.views
        if batch.data_type is DataType.LOGS:
            views = [view for view in views if view.inputs or view.outputs or view.step.usage or view.step.finish]
        if (findings := batch.findings) or views:
            await self._committer.commit(Delivery(batch.source, views, findings))

    async def drain(self) -> None:
        await self._refresh(everything=True)
        await self._repeat(Writer.index_words)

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
        if self._writer and self._writer.is_orphaned:
            self.log.warning("the store %s was deleted or replaced: opening it again", self._path)
            self._close()
        self._attempt(lambda writer: self._with_room(writer).write(deliveries))
        if self._failing:
            self._failing = False
            self.log.info("writing to the store %s again", self._path)

    def _with_room(self, writer: Writer) -> Writer:
        if bytes_used(writer.db) >= self.settings.max_disk_mib * 2**20:
            raise CapybaraError("it has reached max_disk_mib. Run `capybara prune`, set retention, or raise the limit")
        return writer

    def _attempt(self, work: Callable[[Writer], T]) -> T:
        try:
            return work(self._writer or self._open())
        except (sqlite3.Error, OSError, CapybaraError) as error:
            problem = f"cannot write to the store {self._path}: {error}"
            if not self._failing:
                self._failing = True
                self.log.warning("%s; senders are asked to retry", problem)
            raise RetryableError(problem, retry_after=1) from error

    def _open(self) -> Writer:
        self._writer = Writer(self._path)
        self._sweeper = Sweeper(self._writer, self.settings.retention)
        with read_store(self._path) as store:
            self.context.state.store_ids[self._path.resolve()] = store.store_id
        return self._writer

    def _close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None
