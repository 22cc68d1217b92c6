"""Runs a replay on its own thread, so that the terminal interface stays responsive."""

from __future__ import annotations

import asyncio
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from capybara_collector.cli.options import Options

if TYPE_CHECKING:
    from capybara_collector.debugger.recording import Recording
    from capybara_collector.debugger.replay.player import Mode
    from capybara_collector.debugger.replay.report import Replay

_POLL_SECONDS = 0.05


async def replay_in_thread(options: Options, recording: Recording, mode: Mode, output: int) -> Replay:
    """Replay with the recording's own command, which the user must have confirmed.

    Cancelling stops the program first.
    """
    cancelled = threading.Event()

    async def replay() -> Replay | None:
        from capybara_collector.cli.agent.replay import replay_run

        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        task = asyncio.create_task(
            replay_run(recording, mode, recording.command, options, None, cwd=Path(recording.cwd), **streams)
        )
        while not (task.done() or cancelled.is_set()):
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        task.cancel()
        with suppress(asyncio.CancelledError):
            return await task
        return None

    running = asyncio.get_running_loop().run_in_executor(None, lambda: asyncio.run(replay()))
    try:
        result = await asyncio.shield(running)
    finally:
        cancelled.set()
        await asyncio.wait([running])
    assert result
    return result
