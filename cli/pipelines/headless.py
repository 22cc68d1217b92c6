"""Runs a pipeline in this process until a signal ends it."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

from capybara_collector.cli.signals import outlive_terminal, stop_signals

if TYPE_CHECKING:
    from capybara_collector.pipeline.plan import Plan

log = logging.getLogger("capybara")


async def run_plan(plan: "Plan") -> None:
    from capybara_collector.pipeline.engine import Engine

    engine, loop = Engine(plan), asyncio.get_running_loop()
    ready = False

    async def work() -> None:
        nonlocal ready
        async with engine:
            ready = True
            log.info("ready")
            await engine.wait()
            log.info("stopping")

    def stop(_: int) -> None:
        on_signal(lambda number: os._exit(128 + number))
        outlive_terminal()
        loop.call_soon_threadsafe(lambda: engine.end() if ready else working.cancel())

    working = asyncio.create_task(work())
    # Through the loop first, which makes a signal wake it whichever thread that lands on. Then directly, so that
    # the second signal is obeyed even while a component keeps the loop busy.
    for number in stop_signals():
        loop.add_signal_handler(number, lambda: None)
    on_signal(stop)
    with suppress(asyncio.CancelledError):
        await working
    loop.remove_signal_handler(signal.SIGHUP)  # or closing the loop would let a second SIGHUP end the process
    outlive_terminal()


def on_signal(act: Callable[[int], None]) -> None:
    def handler(number: int, _: FrameType | None) -> None:
        act(number)

    for number in stop_signals():
        signal.signal(number, handler)
