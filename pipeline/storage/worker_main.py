"""The other end of a `Remote`. Its standard input is a socket, which only the parent holds."""

import os
import pickle
import select
import signal
from contextlib import suppress

from capybara_collector.pipeline import runtime
from capybara_collector.pipeline.errors import CapybaraError, InternalError


def serve() -> None:
    # A service manager signals every process at once, and the parent needs this one until it has drained.
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    calls, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(0), "wb")
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        make, chore = pickle.load(calls)
        held = make()
        runtime.tune()
        while True:
            method, args, kwargs = pickle.load(calls)
            try:
                answer = pickle.dumps((method(held, *args, **kwargs), None))
            except Exception as error:
                answer = pickle.dumps((None, error if isinstance(error, CapybaraError) else InternalError.of(error)))
            del args, kwargs
            answers.write(answer)
            answers.flush()
            with suppress(Exception):
                while chore and not select.select([calls], [], [], 0)[0] and chore(held):
                    pass
    # Nothing is tidied away: if the parent was killed, its successor may be at work already.
    os._exit(0)


if __name__ == "__main__":
    serve()
