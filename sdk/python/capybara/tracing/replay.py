"""Asks for recorded tool outputs while `capybara replay` runs the program."""

import builtins
import functools
import json
import os
import re
import sys
from contextlib import closing, suppress
from typing import Any, NoReturn
from urllib.parse import urlsplit

from . import spans

URL = "CAPYBARA_REPLAY_URL"
ANNOUNCE = "CAPYBARA_REPLAY_ANNOUNCE"
TRACED: set[str] = set()  # the tools that `trace` wraps
_announced: set[str] = set()
_TIMEOUT = 30
_FIELDS = {"run": (), "return": ("output",), "raise": ("type", "message"), "stop": ("message",)}


def _post(path: str, body: str) -> bytes:
    from http.client import HTTPConnection  # It knows no proxy, and only a replay pays for its import.

    url = urlsplit(os.environ[URL])
    with closing(HTTPConnection(url.netloc, timeout=_TIMEOUT)) as connection:
        connection.request("POST", url.path.rstrip("/") + path, body.encode(), {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            return response.read() if response.status == 200 else b""


@functools.cache
def send_hello() -> None:
    with suppress(Exception):
        _post("/hello", "{}")


def announce(*tools: str) -> None:
    """Tell a replay that these tools will not run without asking, so that it need not refuse them."""
    if os.environ.get(ANNOUNCE) and (new := set(tools) - _announced):
        with suppress(Exception):
            _post("/hello", json.dumps({"tools": sorted(new)}))
            _announced.update(new)


def ask(tool: str, arguments: str, call_id: str | None = None) -> dict[str, Any]:
    """Ask the replay server what to do with a tool call.

    Any unclear response means stop, so that a real tool never runs by accident.
    """
    extra = "" if call_id is None else f',"call_id":{json.dumps(call_id)}'
    with suppress(Exception):
        body = f'{{"tool":{json.dumps(tool)},"arguments":{arguments}{extra}}}'
        decision: dict[str, Any] = json.loads(_post("/tool", body))
        if all(isinstance(decision[name], str) for name in _FIELDS[decision["action"]]):
            return decision
    return {"action": "stop", "message": f"capybara: the replay gave no answer for {tool}, so it was not run"}


def stop(message: str) -> NoReturn:
    """Print `message` and exit the process. SystemExit would not do: it can be caught, and ends only one thread."""
    with suppress(Exception):
        sys.stdout.flush()
    with suppress(Exception):
        print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", message), file=sys.stderr, flush=True)
    spans.flush()
    os._exit(2)


class _Verbatim(str):
    """KeyError shows the repr of its argument, and a recorded message has been through that already."""

    __repr__ = str.__str__


def recorded_error(name: str, message: str) -> Exception:
    """Recreate a recorded exception from its type's name and its message."""
    builtin = vars(builtins).get(name)
    base = Exception
    if isinstance(builtin, type) and issubclass(builtin, Exception):
        base = builtin
        with suppress(TypeError):  # A few, such as UnicodeDecodeError, take more than a message.
            return KeyError(_Verbatim(message)) if base is KeyError else base(message)
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__module__": "builtins"}
    with suppress(TypeError, ValueError):
        made: Exception = type(name, (base,), members)(message)
        return made
    return Exception(message)
