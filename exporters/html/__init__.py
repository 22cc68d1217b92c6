"""The exporter that keeps a web page for each run with a finding."""

import asyncio
import sqlite3
import time
from pathlib import Path

from ...pipeline.batch import Batch, DataType
from ...pipeline.committer import Committer
from ...pipeline.component import Context, Exporter
from ...pipeline.errors import CapybaraError, RetryableError
from ...pipeline.settings import Settings
from ...store.writer import Delivery
from .private_store import PrivateStore
from .site import Site

_LEAST_REST = 1.0
_REST_PER_WORK = 5  # so that pages take a fixed share of a core, however long the runs grow


class HtmlSettings(Settings):
    directory: Path = Path("reports")
    """Where the pages and their index.html go."""


class HtmlExporter(Exporter[HtmlSettings]):
    """Writes a web page for each run with a finding, and an index of them."""

    settings_type = HtmlSettings
    data_types = frozenset({DataType.TRACES, DataType.LOGS})

    def __init__(self, settings: HtmlSettings, context: Context) -> None:
        super().__init__(settings, context)
        self._directory = settings.directory.expanduser()
        self._store = PrivateStore()
        self._committer = Committer("html", self._store.write)
        self._rendering = asyncio.Lock()
        self._changed = True

    async def start(self) -> None:
        folder = self.context.folder()
        await self._committer.call(lambda: self._store.open(folder / "runs.db"))
        self._site = await asyncio.to_thread(Site, self._directory, folder / "runs.db", folder / "pages.json", self.log)
        self.context.spawn(self._keep_current())

    async def export(self, batch: Batch) -> None:
        """A batch is safe once it is stored: pages are made from the store, after a crash too."""
        if (findings := batch.findings) or batch.views:
            await self._committer.commit(Delivery(batch.source, batch.views, findings))
            self._changed = True

    async def drain(self) -> None:
        await self._render(last=True)

    async def stop(self) -> None:
        await self._committer.close(self._store.close)

    async def _keep_current(self) -> None:
        while True:
            began = time.process_time()
            if self._changed:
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
            return await self._committer.call(self._store.trim)

    async def _render(self, last: bool) -> None:
        """In small steps, so that it can be cancelled between them."""
        async with self._rendering:
            try:
                while await self._committer.call(lambda: self._store.summarise(everything=last)):
                    pass
                steps = self._site.update()
                while await asyncio.to_thread(next, steps, False):
                    pass
            except (OSError, sqlite3.Error, CapybaraError) as error:
                raise RetryableError(f"cannot write the pages in {self._directory}: {error}") from error
