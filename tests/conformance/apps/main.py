"""Runs each scenario. This is appended to an app, which defines `ask`, and may define its own `flush`."""

import asyncio
import contextvars
import inspect
import json
import os
from types import SimpleNamespace
from urllib.request import urlopen

with asyncio.Runner() as event_loop:
    for fields in json.loads(os.environ["JOBS"]):
        urlopen(f"{os.environ['PROVIDER']}/begin", fields["name"].encode()).close()
        if inspect.iscoroutine(asked := ask(SimpleNamespace(**fields))):  # noqa: F821
            event_loop.run(asked, context=contextvars.Context())
        flush()  # noqa: F821
