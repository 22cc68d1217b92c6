"""Optional access to the OpenTelemetry API. Without the `otel` extra, `tracer` is None."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path

# Read on import, before the program can change directory. `orig_argv` keeps `-m` and the interpreter's own options.
ORIGIN = {"capybara.entrypoint": json.dumps([sys.executable, *sys.orig_argv[1:]])}
with suppress(OSError):
    ORIGIN["capybara.cwd"] = str(Path.cwd())

tracer: trace.Tracer | None = None

with suppress(ImportError):
    from opentelemetry import context as context
    from opentelemetry import trace as trace

    tracer = trace.get_tracer("capybara")


def use(chosen: trace.Tracer) -> None:
    global tracer
    tracer = chosen


def flush() -> None:
    with suppress(Exception):
        trace.get_tracer_provider().force_flush(5000)  # type: ignore[attr-defined]
