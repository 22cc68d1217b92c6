"""Module-level stage functions, which record to the capture started by the current thread or asyncio task."""

from __future__ import annotations

from contextvars import ContextVar

from .errors import log
from .stages import Capture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Concatenate, ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R")

_active: ContextVar[Capture | None] = ContextVar("capybara.capture", default=None)


def start(query: str, pipeline: str | None = None) -> Capture:
    """Start a capture. The stage functions then record to it from this thread or task, and from its child tasks."""
    _active.set(run := Capture(query, pipeline))
    return run


def _proxy(stage: Callable[Concatenate[Capture, P], R]) -> Callable[P, R | None]:
    def proxy(*args: Any, **keywords: Any) -> R | None:
        if run := _active.get():
            return stage(run, *args, **keywords)
        log(f"{stage.__name__}() was called with no active capture: call start() first, in the same thread or task")
        return None

    proxy.__name__ = proxy.__qualname__ = stage.__name__
    proxy.__doc__ = stage.__doc__
    return proxy


chunks = _proxy(Capture.chunks)
context = _proxy(Capture.context)
history = _proxy(Capture.history)
cache = _proxy(Capture.cache)
semantic_cache = _proxy(Capture.semantic_cache)
metadata_filter = _proxy(Capture.metadata_filter)
tool_call = _proxy(Capture.tool_call)
response = _proxy(Capture.response)
commit = _proxy(Capture.commit)
