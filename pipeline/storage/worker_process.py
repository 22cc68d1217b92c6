"""An object that lives in a child process, and so works on another core than the event loop."""

import io
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.storage.watchdog import TICK_SECONDS, HungError, Watchdog

Held = TypeVar("Held")
P = ParamSpec("P")
T = TypeVar("T")

pids: set[int] = set()  # of the children, whose memory and time count as this process's
_deadlines: list[float] = []

_EXIT_SECONDS = 2.0


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """For a stop: within the block, a call that is still waiting after so long has its child killed."""
    _deadlines.append(moment := time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadlines.remove(moment)


class WorkerProcess(Generic[Held]):
    """For one thread. The child starts with the first call, and again with the first after it has died or hung."""

    def __init__(self, make: Callable[[], Held], chore: Callable[[Held], bool] | None = None) -> None:
        """These, and all that `call` takes and returns, must pickle.

        After a call, the child repeats `chore` until that returns False or fails, or the next call comes.
        """
        self._brief = make, chore
        self._child: _Child | None = None
        self._watchdog = Watchdog()

    def call(self, method: Callable[Concatenate[Held, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises the method's CapybaraError, InternalError for any other, and RetryableError if the child is lost."""
        messages: list[Any] = [(method, args, kwargs)]
        try:
            if not (self._child and self._is_alive):
                self._end()
                self._child = _Child()
                messages.insert(0, self._brief)
            with self._watchdog.watching(self._child.process.pid) as check:
                result, error = self._child.exchange(messages, check)
        except HungError as hang:
            assert self._child
            self._child.process.kill()
            self._end()
            raise RetryableError(f"its process {hang}, and was killed", retry_after=1) from None
        except (OSError, EOFError, pickle.UnpicklingError) as failure:
            child = self._child
            self._end()
            why = f"ended with status {child.process.returncode}" if child else f"did not start: {failure}"
            raise RetryableError(f"its process {why}", retry_after=1) from None
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    def close(self, last: Callable[[Held], None]) -> None:
        """Only `last` tidies up: when this process ends in any other way, the child just ends too."""
        try:
            if self._is_alive:
                self.call(last)
        except RetryableError:
            if self._child:  # else it is lost, which is as safe as a crash
                raise
        finally:
            self._end()

    @property
    def _is_alive(self) -> bool:
        return self._child is not None and self._child.process.poll() is None

    def _end(self) -> None:
        if self._child:
            self._child.end()
            self._child = None


class _Child:
    """A process, and the socket to it."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-m", f"{__package__}.worker_main"]
            # In a group of its own, where Ctrl-C does not cut the pipeline's drain short.
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, process_group=0)
            self._link = _Link(ours.dup())
        self._answers = io.BufferedReader(self._link)
        pids.add(self.process.pid)

    def exchange(self, messages: list[Any], check: Callable[[], None]) -> Any:
        """Send these and read one answer. `check` is called for each tick in which nothing moves, and may raise."""
        self._link.check = check
        for message in messages:
            pickle.dump(message, self._link, pickle.HIGHEST_PROTOCOL)
        return pickle.load(self._answers)

    def end(self) -> None:
        self._answers.close()
        for _ in range(2):  # one that is stuck in the kernel outlasts even a kill
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
            self.process.kill()
        pids.discard(self.process.pid)


class _Link(io.RawIOBase):
    """A socket as a file, whose waits can be given up."""

    check: Callable[[], None]

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        connection.settimeout(TICK_SECONDS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._patiently(self._socket.recv_into, buffer)

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        while rest:
            rest = rest[self._patiently(self._socket.send, rest) :]
        return len(whole)

    def close(self) -> None:
        self._socket.close()
        super().close()

    def _patiently(self, move: Callable[[Any], int], data: Any) -> int:
        while True:
            with suppress(TimeoutError):
                return move(data)
            if any(time.monotonic() > moment for moment in _deadlines[:]):
                raise HungError("had not finished when the pipeline stopped")
            self.check()
