"""Replays a recording: runs the user's program against the replay server, and stores the new run."""

import asyncio
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capybara_collector.analysis.dimensions import REPLAY_OF
from capybara_collector.cli import render
from capybara_collector.cli.agent.process import run_child
from capybara_collector.cli.options import Options
from capybara_collector.debugger.cases import Case, check_case
from capybara_collector.debugger.golden import Divergence
from capybara_collector.debugger.recording import Part, Recording
from capybara_collector.debugger.replay.endpoint import serving
from capybara_collector.debugger.replay.player import Mode, Player
from capybara_collector.debugger.replay.providers import live_hosts
from capybara_collector.debugger.replay.report import Replay, cautions, conclude
from capybara_collector.debugger.sessions import runs_to_judge
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.processors.normalise.parts import message_parts
from capybara_collector.report.safe_text import safe
from capybara_collector.store.reader import read_store

_SECONDS_TO_END = 2.0  # for a stopped program to fail by itself, and flush its spans


async def replay_run(
    recording: Recording,
    mode: Mode,
    command: Sequence[str],
    options: Options,
    config: str | None = None,
    *,
    cwd: Path | None = None,
    stdin: int | None = None,
    stdout: int | None = None,
    stderr: int | None = None,
) -> Replay:
    """Run `command` against a recording, and return once the new run is evaluated and stored.

    `command` must be one that the user gave, or confirmed after seeing `cautions`. The streams are file descriptors,
    inherited by default.
    """
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    player = Player(recording, mode, lambda: loop.call_later(_SECONDS_TO_END, stop.set))
    player.check_start()
    async with serving(player, read_messages, os.environ) as variables:
        outcome = await run_child(
            command,
            options,
            config,
            env=variables,
            resource={REPLAY_OF: recording.trace},
            cwd=cwd,
            stop=stop,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
        )
    if outcome.interrupted:
        raise KeyboardInterrupt
    with read_store(outcome.store) as store:
        runs = runs_to_judge(store, recording, list(map(store.run, outcome.runs)))
    return conclude(player, outcome.status, runs, outcome.store)


async def try_case(
    case: Case, command: Sequence[str], options: Options, config: str | None = None
) -> tuple[Replay, list[Divergence]]:
    """Run the agent on a regression case's tool results, and return the replay and its divergences.

    The new run is kept only if `options` names a store. With no API key or base URL in the environment, recorded
    replies are served for as long as the requests match.
    """
    mode = Mode(live_model=bool(live_hosts(os.environ, case.recording)), tests_fix=True)
    for caution in cautions(case.recording, mode, os.environ):
        render.remark(safe(caution))
    with tempfile.TemporaryDirectory(prefix="capybara-") as folder:
        options = replace(options, db=options.db or Path(folder) / "case.db")
        replay = await replay_run(case.recording, mode, command, options, config, stdout=sys.stderr.fileno())
        if replay.stop and replay.stop.is_error:
            raise CapybaraError(replay.stop.reason)
        if replay.stop and not mode.live_model:
            render.remark("No model is set, so only the recorded requests can be answered. Set an API key or base URL.")
        return replay, check_case(case, replay)


def read_messages(messages: list[Any]) -> list[Part]:
    """Parse a model API's messages the way `normalise` parses recorded ones."""
    return [Part(part.role, part.text, part.call_id, part.name) for part in message_parts(messages, "user")]
