"""Applies the stores' deletions to a running pipeline's state, and answers requests from `prune`."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from capybara_collector.pipeline.batch import Consumer
from capybara_collector.pipeline.component import Component, Context, Exporter
from capybara_collector.pipeline.erasure.blocklist import Blocklist
from capybara_collector.pipeline.erasure.contracts import ErasureLog
from capybara_collector.pipeline.erasure.folder import FolderEraser
from capybara_collector.pipeline.erasure.manifest import Manifest
from capybara_collector.pipeline.erasure.queues import BatchMatcher
from capybara_collector.pipeline.erasure.requests import RequestFile
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.plan import Plan
from capybara_collector.pipeline.settings import Settings

_REQUEST_SECONDS = 0.2
_STORE_SECONDS = 1.0
# A run that arrives already past retention is pruned at once. Its state is kept this long, so its findings get sent.
_GRACE_NS = 2 * 10**9
_PAUSE_PER_WORK = 20  # erasing rewrites whole files, so retention's share of the time is bounded


class Eraser(Component[Settings]):
    """The background component that erases runs in a running pipeline.

    The engine starts it after the processors and before the receivers, and drains it last.
    """

    components: Sequence[Component[Any]] = ()  # the processors, upstream first, and then the exporters

    def __init__(self, plan: Plan, context: Context) -> None:
        super().__init__(Settings(), context)
        self._plan, self._state = plan, context.state
        self._blocklist = Blocklist(self._state.key_dir)
        self._lock = asyncio.Lock()
        self._paused_until = 0.0
        self._last_failure = ""

    def guard(self, consume: Consumer) -> Consumer:
        return self._blocklist.guard(consume)

    async def start(self) -> None:
        self._blocklist.load()
        known = self._blocklist.traces
        for log in self._logs:
            self._blocklist.add(erased := await log.erased())
            if restored := known.difference(erased):  # from a backup that is older than their erasure
                await log.erase(sorted(restored))
        if not self._state.is_temporary:
            await self._catch_up(0)
            self.context.spawn(self._answer_requests())
            self.context.spawn(self._poll_stores())

    async def drain(self) -> None:
        if not self._state.is_temporary:
            await self._catch_up(time.time_ns())

    @property
    def _logs(self) -> list[ErasureLog]:
        return [log for each in self.components if isinstance(each, Exporter) and (log := each.erasure_log)]

    @cached_property
    def _folder(self) -> FolderEraser:
        manifest = Manifest.read(self._state.root)
        manifest.add(self._plan)
        manifest.write()
        return FolderEraser(manifest, self._blocklist, self._logs, BatchMatcher(self._plan), self.components)

    async def _answer_requests(self) -> None:
        while True:
            await asyncio.sleep(_REQUEST_SECONDS)
            with suppress(OSError):  # `prune` then reports that it got no answer.
                for file, request in RequestFile.take_all(self._state.root) if self._state.is_locked else ():
                    async with self._lock:
                        file.write_answer(await self._folder.answer(request))

    async def _poll_stores(self) -> None:
        while True:
            await asyncio.sleep(_STORE_SECONDS)
            await self._catch_up(time.time_ns() - _GRACE_NS if time.monotonic() >= self._paused_until else 0)

    async def _catch_up(self, pruned_before: int) -> None:
        """Apply the stores' unread deletions. Of pruned runs, only those pruned before this time are due."""
        if not self._state.is_locked:
            return
        async with self._lock:
            began = time.monotonic()
            try:
                pending = await self._folder.catch_up(pruned_before)
            except (CapybaraError, OSError):  # The components that write to a failing store or disk report it.
                return
        if pending is not None:
            self._paused_until = began + (time.monotonic() - began) * _PAUSE_PER_WORK
            if (failure := "; ".join(pending)) and failure != self._last_failure:
                self.log.warning("deleted runs are still in the state folder, and will be tried again: %s", failure)
            self._last_failure = failure
