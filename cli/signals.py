"""The signals that ask a command to finish its work and end."""

import os
import signal
import stat
from contextlib import suppress


def stop_signals() -> list[signal.Signals]:
    """SIGHUP is among them unless it is ignored, as under `nohup`."""
    is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_ignored else [signal.SIGHUP])]


def outlive_terminal() -> None:
    """Lets a command that is ending finish, despite a further SIGHUP or a terminal that takes no more output."""
    signal.signal(signal.SIGHUP, lambda *_: discard_output_to_lost_terminal())
    discard_output_to_lost_terminal()


def discard_output_to_lost_terminal() -> None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISCHR(os.fstat(descriptor).st_mode) and not os.isatty(descriptor):
                os.dup2(null := os.open(os.devnull, os.O_WRONLY), descriptor)
                os.close(null)
