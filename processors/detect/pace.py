"""Judging shares the event loop with the batches that wait to be acknowledged."""

import asyncio
import time

_LONGEST_TURN = 0.003


class Pace:
    """Times a series of jobs, and lets others have the loop every few milliseconds."""

    def __init__(self) -> None:
        self._take_turn()

    async def begin(self) -> None:
        """Call before each job."""
        self._job_began = time.perf_counter()
        if self._job_began - self._turn_began > _LONGEST_TURN:
            await asyncio.sleep(0)
            self._take_turn()

    def seconds(self) -> float:
        """What the job has taken. Waiting for a core does not count, where it could matter: that clock is slow."""
        passed = time.perf_counter() - self._job_began
        return passed if passed < _LONGEST_TURN else min(passed, time.thread_time() - self._cpu_before_turn)

    def _take_turn(self) -> None:
        self._cpu_before_turn = time.thread_time()
        self._turn_began = self._job_began = time.perf_counter()
