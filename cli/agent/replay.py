"""Replays a recording: runs the user's program against the replay server, and stores the new run."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from capybara_collector.analysis.dimensions import REPLAY_OF
from capybara_collector.cli.agent.process import Exit, Outcome, Program, Runner, collecting
from capybara_collector.cli.options import Options
from capybara_collector.debugger.recording import Part, Recording
from capybara_collector.debugger.replay.endpoint import serving
from capybara_collector.debugger.replay.player import Mode, Player
from capybara_collector.debugger.replay.report import Replay, conclude
from capybara_collector.debugger.sessions import runs_to_judge
from capybara_collector.processors.normalise.parts import message_parts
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
    program = Program(command, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
    player = new_player(recording, mode, program)
    async with collecting(options, config) as runner:
        ended = await play(runner, player, program)
    if runner.interrupted:
        raise KeyboardInterrupt
    return finish(player, runner.outcome(ended))


def new_player(recording: Recording, mode: Mode, program: Program) -> Player:
    """Return a player that ends the program when it stops. Raises CapybaraError if the replay must not start."""
    loop = asyncio.get_running_loop()
    player = Player(recording, mode, lambda: loop.call_later(_SECONDS_TO_END, program.stop.set))
    player.check_start()
    return player


async def play(runner: Runner, player: Player, program: Program) -> Exit:
    """Serve the player's recording for as long as the program runs."""
    async with serving(player, read_messages, os.environ) as variables:
        resource = {**program.resource, REPLAY_OF: player.recording.trace}
        return await runner.run(replace(program, env={**program.env, **variables}, resource=resource))


def finish(player: Player, outcome: Outcome) -> Replay:
    """Build a replay's result, once its runs are stored."""
    with read_store(outcome.store) as store:
        runs = runs_to_judge(store, player.recording, list(map(store.run, outcome.runs)))
    return conclude(player, outcome.status, runs, outcome.store)


def read_messages(messages: list[Any]) -> list[Part]:
    """Parse a model API's messages the way `normalise` parses recorded ones."""
    return [Part(part.role, part.text, part.call_id, part.name) for part in message_parts(messages, "user")]
