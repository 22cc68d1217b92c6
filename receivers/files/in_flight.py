"""Limits the batches in flight, so that the next ones are read while earlier ones are stored."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self

_MAX_IN_FLIGHT = 6

OnAcknowledged = Callable[[], Awaitable[None]]


class InFlight:
    """A bounded queue of concurrent sends. Leaving its block waits for all; the first failure cancels the rest."""

    def __init__(self) -> None:
        self._started: deque[tuple[asyncio.Task[None], OnAcknowledged | None]] = deque()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            while self._started and not failure:
                await self._finish_oldest()
        finally:
            for task, _then in self._started:
                task.cancel()
            await asyncio.gather(*(task for task, _ in self._started), return_exceptions=True)

    async def start(self, sending: Coroutine[Any, Any, None], then: OnAcknowledged | None = None) -> None:
        """Start a send, and wait until there is room for another. `then` runs once it and all before it are done."""
        self._started.append((asyncio.create_task(sending), then))
        await asyncio.sleep(0)
        while self._started and (len(self._started) > _MAX_IN_FLIGHT or self._started[0][0].done()):
            await self._finish_oldest()

    async def _finish_oldest(self) -> None:
        task, then = self._started.popleft()
        await task
        if then:
            await then()
