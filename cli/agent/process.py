"""Runs a child process with a one-shot pipeline collecting its traces, and reports which runs it sent."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from capybara_collector.cli.agent.environment import environment
from capybara_collector.cli.agent.otlp_port import otlp_port
from capybara_collector.cli.agent.watchdog import GRACE_SECONDS, watchdog
from capybara_collector.cli.options import Options
from capybara_collector.cli.passwords import without_password
from capybara_collector.cli.pipelines.one_shot import one_shot_pipeline
from capybara_collector.cli.signals import discard_output_to_lost_terminal, stop_signals
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.pipeline.storage.private_files import tighten_umask
from capybara_collector.store.queries.lookups import keys_up_to, last_run_key

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Outcome:
    """How a child process ended, and which runs it sent."""

    status: int  # as a shell gives it: 128 + N after signal N
    store: Location
    runs: list[int]  # the keys of all the traces that it sent, agent runs or not
    interrupted: bool  # a signal came, so even a status of 0 does not mean that it finished


async def run_child(
    command: Sequence[str],
    options: Options,
    config: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    resource: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stop: asyncio.Event | None = None,
    stdin: int | None = None,
    stdout: int | None = None,
    stderr: int | None = None,
) -> Outcome:
    """Run `command`, and return once it has ended and its runs are evaluated and stored.

    `env` and `resource` add to its environment and resource attributes. Setting `stop` sends it SIGTERM, then SIGKILL 5
    s later; the same happens if this process is killed. The three streams are file descriptors, inherited by default.
    """
    async with (
        _deferring_hangup() as hangup,
        one_shot_pipeline(options, config) as in_process,
        otlp_port(in_process) as endpoint,
        watchdog() as watch,
    ):
        # At a terminal it has to stay in our process group to read the keyboard. Elsewhere a group of its own lets
        # a signal reach the programs that it starts.
        grouped = not (stdin is None and _in_foreground())
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                env=environment(command, os.environ | dict(env or {}), endpoint, resource or {}),
                cwd=cwd,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                umask=tighten_umask(),
                process_group=0 if grouped else None,
            )
        except OSError as error:
            where = f" in {cwd}" if cwd else ""
            raise CapybaraError(f"cannot run {without_password(command[0])}{where}: {error.strerror}") from None
        watch(-process.pid if grouped else process.pid)
        child = _Child(process, grouped)
        with child.forwarding_signals():
            if hangup.is_set():
                child.forward(signal.SIGHUP)
            status = await child.wait(stop or asyncio.Event())
    store = in_process.stores[0]
    runs = sorted(keys_up_to(store, last_run_key(store), in_process.traces))
    return Outcome(status, store, runs, child.interrupted or hangup.is_set())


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


class _Child:
    """Forwards signals to a child process or its process group, and waits for it to end."""

    def __init__(self, process: asyncio.subprocess.Process, grouped: bool) -> None:
        self._process, self._grouped = process, grouped
        self.interrupted = False

    async def wait(self, stop: asyncio.Event) -> int:
        ended, stopped = asyncio.create_task(self._process.wait()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([ended, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopped.cancel()
            if not ended.done():
                self._send(signal.SIGTERM)
                await asyncio.wait([ended], timeout=GRACE_SECONDS)
                self._send(signal.SIGKILL)
            status = await ended
        return status if status >= 0 else 128 - status

    @contextmanager
    def forwarding_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        numbers = _FORWARDED if threading.current_thread() is threading.main_thread() else ()
        before = {number: handler for number in numbers if (handler := signal.getsignal(number)) != signal.SIG_IGN}
        for number in before:
            loop.add_signal_handler(number, self.forward, number)
        try:
            yield
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)

    def forward(self, number: int) -> None:
        self.interrupted = True
        discard_output_to_lost_terminal()
        if self._grouped or number != signal.SIGINT:  # The terminal has sent it Ctrl-C already.
            self._send(number)

    def _send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if self._grouped:
                os.killpg(self._process.pid, number)
            else:
                self._process.send_signal(number)


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
