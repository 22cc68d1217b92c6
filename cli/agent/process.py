"""Runs child processes with a one-shot pipeline collecting their traces, and reports which runs each sent."""

import asyncio
import os
import signal
import tempfile
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from capybara_collector.cli.agent.child import Child, in_foreground
from capybara_collector.cli.agent.child_receiver import CAPTURE_COPY, ChildReceiver
from capybara_collector.cli.agent.environment import environment
from capybara_collector.cli.agent.otlp_port import otlp_port
from capybara_collector.cli.agent.watchdog import watchdog
from capybara_collector.cli.options import Options
from capybara_collector.cli.passwords import without_password
from capybara_collector.cli.pipelines.one_shot import InProcessReceiver, one_shot_pipeline
from capybara_collector.cli.signals import discard_output_to_lost_terminal, stop_signals
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.pipeline.storage.private_files import tighten_umask
from capybara_collector.store.queries.lookups import keys_up_to, last_run_key

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Program:
    """A command, and how to run it. The three streams are file descriptors, inherited by default."""

    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)  # added to its environment
    resource: Mapping[str, str] = field(default_factory=dict)  # attributes to set on its telemetry
    resource_defaults: Mapping[str, str] = field(default_factory=dict)  # the same, where it sets none of its own
    cwd: Path | None = None
    stop: asyncio.Event = field(default_factory=asyncio.Event)  # Setting it sends SIGTERM, and SIGKILL 5 s later.
    time_limit: float | None = None  # seconds, after which the same is done
    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None


@dataclass(frozen=True)
class Exit:
    """How a child process ended, while its runs are still in the pipeline."""

    status: int  # as a shell gives it: 128 + N after signal N
    timed_out: bool
    receiver: ChildReceiver


@dataclass(frozen=True)
class Outcome:
    """How a child process ended, and which runs it sent."""

    status: int
    store: Location
    runs: list[int]  # the keys of all the traces that it sent, agent runs or not
    interrupted: bool  # a signal came, so even a status of 0 does not mean that it finished
    timed_out: bool


async def run_child(command: Sequence[str], options: Options, config: str | None = None, **how: Any) -> Outcome:
    """Run `command`, and return once it has ended and its runs are evaluated and stored. `how` is as for `Program`."""
    async with collecting(options, config) as runner:
        ended = await runner.run(Program(command, **how))
    return runner.outcome(ended)


@asynccontextmanager
async def collecting(options: Options, config: str | None) -> AsyncIterator["Runner"]:
    """Start a pipeline for any number of programs. Leaving the block evaluates and stores their runs."""
    async with _deferring_hangup() as hangup, one_shot_pipeline(options, config) as in_process:
        runner = Runner(in_process, hangup)
        with runner.forwarding_signals():
            yield runner


class Runner:
    """Runs programs, each with a port of its own into one pipeline. They are ended if this process is killed."""

    def __init__(self, pipeline: InProcessReceiver, hangup: asyncio.Event) -> None:
        self._pipeline, self._hangup = pipeline, hangup
        self.store = pipeline.stores[0]
        self._children: set[Child] = set()
        self._signal: int | None = None

    @property
    def interrupted(self) -> bool:
        return self._signal is not None or self._hangup.is_set()

    async def run(self, program: Program) -> Exit:
        receiver = ChildReceiver(self._pipeline, program.resource, program.resource_defaults)
        with tempfile.NamedTemporaryFile(prefix="capybara-") as captures:
            async with otlp_port(self._pipeline.context, receiver) as endpoint, watchdog() as watch:
                # At a terminal it has to stay in our process group to read the keyboard. Elsewhere a group of its own
                # lets a signal reach the programs that it starts.
                grouped = not (program.stdin is None and in_foreground())
                inherited = {**os.environ, **program.env, CAPTURE_COPY: captures.name}
                variables = environment(program.command, inherited, endpoint, program.resource)
                process = await _start(program, variables, grouped)
                watch(-process.pid if grouped else process.pid)
                self._children.add(child := Child(process, grouped))
                if self.interrupted:
                    child.forward(signal.SIGTERM)
                try:
                    status = await child.wait(program.stop, program.time_limit)
                finally:
                    self._children.remove(child)
            await receiver.take_captures(Path(captures.name))
        return Exit(status, child.timed_out, receiver)

    def outcome(self, ended: Exit) -> Outcome:
        """Look up a program's runs, once the pipeline has stopped."""
        runs = sorted(keys_up_to(self.store, last_run_key(self.store), ended.receiver.traces))
        return Outcome(ended.status, self.store, runs, self.interrupted, ended.timed_out)

    @contextmanager
    def forwarding_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        numbers = _FORWARDED if threading.current_thread() is threading.main_thread() else ()
        before = {number: handler for number in numbers if (handler := signal.getsignal(number)) != signal.SIG_IGN}
        for number in before:
            loop.add_signal_handler(number, self._forward, number)
        try:
            yield
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)

    def _forward(self, number: int) -> None:
        self._signal = number
        discard_output_to_lost_terminal()
        for child in self._children:
            child.forward(number)


async def _start(program: Program, variables: Mapping[str, str], grouped: bool) -> asyncio.subprocess.Process:
    try:
        return await asyncio.create_subprocess_exec(
            *program.command,
            env=variables,
            cwd=program.cwd,
            stdin=program.stdin,
            stdout=program.stdout,
            stderr=program.stderr,
            umask=tighten_umask(),
            process_group=0 if grouped else None,
        )
    except OSError as error:
        where = f" in {program.cwd}" if program.cwd else ""
        raise CapybaraError(f"cannot run {without_password(program.command[0])}{where}: {error.strerror}") from None


@asynccontextmanager
async def _deferring_hangup() -> AsyncIterator[asyncio.Event]:
    """Turn SIGHUP into an event inside the block, so that the child's runs are still evaluated and stored."""
    hangup = asyncio.Event()

    def note(*_: object) -> None:
        hangup.set()
        discard_output_to_lost_terminal()

    is_ours = threading.current_thread() is threading.main_thread() and signal.SIGHUP in stop_signals()
    before = signal.signal(signal.SIGHUP, note) if is_ours else None
    try:
        yield hangup
    finally:
        if is_ours:
            signal.signal(signal.SIGHUP, before)
