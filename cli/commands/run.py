"""`capybara run`."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import TYPE_CHECKING

import typer

from ...pipeline.logs import log_as_configured, log_to_stderr
from ..options import ConfigOption, options

if TYPE_CHECKING:
    from ...pipeline.plan import Plan

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

log = logging.getLogger("capybara")


def run(ctx: typer.Context, config: ConfigOption = None) -> None:
    """Run a pipeline, with no interface, until it is told to stop.

    SIGTERM or Ctrl-C judges the open runs and drains for up to 10 s. A second one stops at once.
    """
    # Until the engine starts there is nothing to drain. Most of that time goes to imports, so they come after.
    on_signal(lambda _: os._exit(0))
    from ..pipelines.configuration import load

    log_to_stderr()
    plan = load(config, options(ctx), lambda checked: log_as_configured(checked.plan.telemetry)).plan
    asyncio.run(run_plan(plan))


async def run_plan(plan: "Plan") -> None:
    from ...pipeline.engine import Engine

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
        loop.call_soon_threadsafe(lambda: engine.end() if ready else working.cancel())

    working = asyncio.create_task(work())
    # Through the loop first, which makes a signal wake it whichever thread that lands on. Then directly, so that
    # the second signal is obeyed even while a component keeps the loop busy.
    for number in _SIGNALS:
        loop.add_signal_handler(number, lambda: None)
    on_signal(stop)
    with suppress(asyncio.CancelledError):
        await working


def on_signal(act: Callable[[int], None]) -> None:
    def handler(number: int, _: FrameType | None) -> None:
        act(number)

    for number in _SIGNALS:
        signal.signal(number, handler)
