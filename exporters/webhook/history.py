"""What a webhook has posted. It is kept in the store, which processes share, and in the journal in case that fails."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64_hexdigest

from capybara_collector.exporters.webhook.journal import Journal
from capybara_collector.pipeline.component import Context
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store import alerts
from capybara_collector.store.alerts import Record
from capybara_collector.store.database import Database
from capybara_collector.store.opening import opened

T = TypeVar("T")

_LEASE_POLL = 0.2
_LEASE_MARGIN = 20.0  # seconds, beyond one POST's time limit


class AlertHistory:
    """The posted alerts by key, and the lease that a process must hold to post or change them."""

    def __init__(self, context: Context, post_timeout: float) -> None:
        folder = context.state.folder(f"{context.state_name}.journal")
        self.journal = Journal(folder)
        self._context, self._channel = context, context.id
        # The same after a restart, so that a process that was killed need not wait for its own lease.
        self._holder = xxh3_64_hexdigest(f"{socket.gethostname()} {folder.absolute()}".encode(errors="replace"))
        self._lease_seconds = post_timeout + _LEASE_MARGIN
        self._lock = asyncio.Lock()

    @property
    def store(self) -> Location | None:
        """The pipeline's store. Of several, one on a server, which other processes are likelier to share."""
        return min(self._context.state.store_ids, key=lambda each: isinstance(each, Path), default=None)

    async def read(self, keys: Sequence[str]) -> dict[str, Record]:
        records = await self._in_store(lambda db: alerts.read(db, self._channel, keys), write=False) or {}
        for key in keys:
            if own := self.journal.get("told", key):
                records[key] = max(own, records.get(key, own))
        return records

    async def write(self, states: Mapping[str, str], after: Mapping[str, Record]) -> dict[str, Record]:
        """Save new states. They are dated later than the records in `after`, whichever clock dated those."""
        now = time.time_ns()
        records = {key: Record(max(now, after.get(key, Record(0)).time_ns + 1), state) for key, state in states.items()}
        await self.journal.record("told", records)
        await self._in_store(lambda db: alerts.write(db, self._channel, records))
        return records

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait until no other task or process is posting. If the store fails, go on and risk a repeat."""
        async with self._lock:
            while await self._lease(self._lease_seconds) is False:
                await asyncio.sleep(_LEASE_POLL)
            try:
                yield
            finally:
                await self._lease(0)

    async def extend_turn(self) -> None:
        """Make the turn last for one more POST."""
        await self._lease(self._lease_seconds)

    async def _lease(self, seconds: float) -> bool | None:
        return await self._in_store(lambda db: alerts.lease(db, self._channel, self._holder, seconds))

    async def _in_store(self, work: Callable[[Database], T], write: bool = True) -> T | None:
        def connected(location: Location) -> T:
            with opened(location, write) as db:
                return work(db)

        try:
            return await asyncio.to_thread(connected, self.store) if self.store else None
        except (CapybaraError, OSError) as error:
            self._context.log.warning("cannot share alerts through the store, so one may be repeated: %s", error)
            return None
