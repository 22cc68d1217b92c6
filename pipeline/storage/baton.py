"""Has the event loop and the writers' threads work one at a time.

Two busy threads hand the GIL back and forth at every library call, which costs more CPU than it saves time.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

# Work that takes longer is probably waiting for a disk or a lock, and must not hold up the rest.
_LONGEST_HOLD = 0.1


@lru_cache(4)
def _baton(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def wait_for_threads() -> None:
    """Call before heavy work on the loop. No thread is then given more until the caller next yields."""
    async with _baton(asyncio.get_running_loop()):
        pass


async def run_in(thread: Executor, work: Callable[[], T]) -> T:
    loop = asyncio.get_running_loop()
    async with _baton(loop):
        running = loop.run_in_executor(thread, work)
        try:
            await asyncio.wait([running], timeout=_LONGEST_HOLD)
        except asyncio.CancelledError:
            running.cancel()
            raise
    return await running
