"""Runs store queries on background threads, so that the interface stays responsive."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.queries.live import LiveReader, LiveStore

T = TypeVar("T")


class QueryWorker:
    """A thread with its own store connection. Cancelling the task that awaits `read` also interrupts the query."""

    def __init__(self, store: Location) -> None:
        self._store = LiveStore(store)
        self._thread = ThreadPoolExecutor(1, "store")

    async def read(self, query: Callable[[LiveReader], T]) -> T:
        abandoned = threading.Event()

        def work() -> T:
            with self._store.view(abandoned.is_set) as reader:
                return query(reader)

        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            abandoned.set()

    def close(self) -> None:
        self._thread.submit(self._store.close)
        self._thread.shutdown(wait=False)


class QueryWorkers:
    """One worker for each kind of query, so that a slow query never delays a quick one."""

    def __init__(self, store: Location) -> None:
        self.listing, self.rows, self.run, self.analysis = self._all = tuple(QueryWorker(store) for _ in range(4))

    def close(self) -> None:
        for worker in self._all:
            worker.close()
