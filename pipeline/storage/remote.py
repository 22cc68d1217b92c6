"""An object that lives in a child process, and so works on another core than the event loop."""

import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ..errors import RetryableError

Held = TypeVar("Held")
P = ParamSpec("P")
T = TypeVar("T")

pids: set[int] = set()  # of the children, whose memory and time count as this process's
_spares: list["_Child"] = []


def start_spare(module: str) -> None:
    """Start the next Remote's child ahead of time, and have it import the module that it will need."""
    with suppress(OSError):
        _spares.append(_Child(module))


class Remote(Generic[Held]):
    """For one thread. The child starts with the first call, and again with the first after it has died."""

    def __init__(self, make: Callable[[], Held], chore: Callable[[Held], bool] | None = None) -> None:
        """These, and all that `call` takes and returns, must pickle.

        After a call, the child repeats `chore` until that returns False or fails, or the next call comes.
        """
        self._brief = make, chore
        self._child: _Child | None = None

    def call(self, method: Callable[Concatenate[Held, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises the method's CapybaraError, InternalError for any other, and RetryableError if the child dies."""
        try:
            if not (self._child and self._is_alive):
                self._end()
                self._child = _spares.pop() if _spares else _Child()
                self._child.send(self._brief)
            self._child.send((method, args, kwargs))
            result, error = pickle.load(self._child.stream)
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
    def __init__(self, *modules: str) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [sys.executable, "-P", "-m", f"{__package__}.remote_child", *modules]
            # In a group of its own, where Ctrl-C does not cut the pipeline's drain short.
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, process_group=0)
            self.stream = ours.makefile("rwb")
        pids.add(self.process.pid)

    def send(self, message: Any) -> None:
        pickle.dump(message, self.stream, pickle.HIGHEST_PROTOCOL)
        self.stream.flush()

    def end(self) -> None:
        with suppress(OSError):
            self.stream.close()
        self.process.wait()
        pids.discard(self.process.pid)
