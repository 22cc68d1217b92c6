"""Starts and ends capybara's own child processes: a store's writer, and the pipeline behind the terminal interface."""

import socket
import subprocess
import sys
from contextlib import suppress

_KILL_SECONDS = 2.0


class ChildProcess:
    """Runs `python -m MODULE`, with one end of a socket as its standard input.

    The child must exit once that input ends. Only the parent holds the other end, so this happens however the parent
    dies. The child has its own session, so that Ctrl-C or a closed terminal does not interrupt a drain.
    """

    def __init__(self, module: str, *args: str, capture_output: bool = False) -> None:
        """With `capture_output`, the child's standard output and error go to the socket too. Raises OSError."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, *args],
                stdin=theirs.fileno(),
                stdout=theirs.fileno() if capture_output else subprocess.DEVNULL,
                stderr=subprocess.STDOUT if capture_output else None,
                start_new_session=True,
            )
            self.socket = ours.dup()

    @property
    def is_alive(self) -> bool:
        return self.process.poll() is None

    def ask_to_exit(self) -> None:
        """End the child's input. Its output can still be read."""
        with suppress(OSError):  # it has already exited
            self.socket.shutdown(socket.SHUT_WR)

    def end(self, grace_seconds: float = 0) -> None:
        """Close the socket, and kill the child unless it exits within `grace_seconds`."""
        self.socket.close()
        for seconds in grace_seconds, _KILL_SECONDS:  # bounded: a process stuck in the kernel survives even a kill
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.process.kill()
