"""The other end of a `Remote`. Its standard input is a socket, which only the parent holds."""

import os
import pickle
import signal
from contextlib import suppress

from .. import runtime
from ..errors import CapybaraError, InternalError


def serve() -> None:
    # A service manager signals every process at once, and the parent needs this one until it has drained.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    calls, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(0), "wb")
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        held = pickle.load(calls)()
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
    # Nothing is tidied away: if the parent was killed, its successor may be at work already.
    os._exit(0)


if __name__ == "__main__":
    serve()
