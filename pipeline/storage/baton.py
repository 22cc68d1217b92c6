"""Has the event loop and the writers' threads work one at a time, but for the threads' waits on a disk.

Two busy threads hand the GIL back and forth at every library call, which costs more CPU than it saves time.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

# Work that takes longer is probably waiting for a disk or a lock, and must not hold up the rest.
_LONGEST_HOLD = 0.1
_HOPS = 8  # turns of the loop that take a batch from one writer to the next, or from the last to its answer


class _Holder(threading.local):
    let_go: Callable[[], object] | None = None


_holder = _Holder()


@lru_cache(4)
def _baton(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


async def wait_for_threads() -> None:
    """Call before work on the loop. No thread is then given more until the caller next yields."""
    async with _baton(asyncio.get_running_loop()):
        pass


async def give_way() -> None:
    """The same, before long work: batches that are under way go first, so that their writers are not left idle."""
    for _ in range(_HOPS):
        await asyncio.sleep(0)
        await wait_for_threads()


def let_go() -> None:
    """Call from a thread that has only a sync left to do. The loop works meanwhile."""
    if _holder.let_go:
        _holder.let_go()


async def run_in(thread: Executor, work: Callable[[], T]) -> T:
    loop = asyncio.get_running_loop()
    free = asyncio.Event()

    def hold() -> T:
        _holder.let_go = lambda: loop.call_soon_threadsafe(free.set)
        return work()

    async with _baton(loop):
        running = loop.run_in_executor(thread, hold)
        running.add_done_callback(lambda _: free.set())
        timer = loop.call_later(_LONGEST_HOLD, free.set)
        try:
            await free.wait()
        except asyncio.CancelledError:
            running.cancel()
            raise
        finally:
            timer.cancel()
    return await running
