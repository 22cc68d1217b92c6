"""Signal handling for commands that shut down gracefully."""

import os
import signal
import stat
from contextlib import suppress


def stop_signals() -> list[signal.Signals]:
    """Return the signals that request a shutdown. SIGHUP is left out if it is ignored, as under `nohup`."""
    is_ignored = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([] if is_ignored else [signal.SIGHUP])]


def outlive_terminal() -> None:
    """Let a shutdown finish even if the terminal closes or another SIGHUP arrives."""
    signal.signal(signal.SIGHUP, lambda *_: discard_output_to_lost_terminal())
    discard_output_to_lost_terminal()


def discard_output_to_lost_terminal() -> None:
    """Redirect stdout and stderr to /dev/null if their terminal has closed, so that writes do not fail."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if stat.S_ISCHR(os.fstat(descriptor).st_mode) and not os.isatty(descriptor):
                os.dup2(null := os.open(os.devnull, os.O_WRONLY), descriptor)
                os.close(null)
