"""The `@trace` decorator. Its wrapper is sync, async or a generator to match the function, as frameworks check that."""

import functools
import inspect
import logging
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import CoroutineType
from typing import Any, TypeVar, overload

from . import replay
from .call import Call
from .target import TracedFunction

F = TypeVar("F", bound=Callable[..., Any])
_Function = Callable[..., Any]


@overload
def trace(func: F, *, name: str | None = None, tool: str | None = None, kind: str = "tool") -> F: ...
@overload
def trace(
    func: str | None = None, *, name: str | None = None, tool: str | None = None, kind: str = "tool"
) -> Callable[[F], F]: ...
def trace(func: Any = None, *, name: str | None = None, tool: str | None = None, kind: str = "tool") -> Any:
    """Record each call of a function: its arguments, and its result or failure.

    `tool` is the tool's name, by default the function's, and `name` the span's. `kind` may also be "agent", "llm"
    or "retrieval".
    """
    if func is None or isinstance(func, str):
        return functools.partial(trace, name=name, tool=tool or func, kind=kind)
    if isinstance(func, staticmethod | classmethod):
        return type(func)(trace(func.__func__, name=name, tool=tool, kind=kind))
    try:
        if isinstance(func, type) or not callable(func):
            raise TypeError("it is not a function")
        return _wrap(func, TracedFunction(func, name, tool, kind))
    except Exception as error:
        logging.getLogger("capybara").warning("capybara: a %s is not traced: %s", type(func).__name__, error)
        return func


def _wrap(function: _Function, target: TracedFunction) -> _Function:
    body = (
        function if inspect.isroutine(function) or isinstance(function, functools.partial) else type(function).__call__
    )
    if inspect.isasyncgenfunction(body) or inspect.isgeneratorfunction(body):
        target.attributes["capybara.generator"] = True
    if inspect.isasyncgenfunction(body):
        wrapper = _async_generator(function, target)
    elif inspect.isgeneratorfunction(body):
        wrapper = _generator(function, target)
    elif inspect.iscoroutinefunction(body):
        wrapper = _coroutine(function, target)
    else:
        wrapper = _plain(function, target)
    if target.tool:
        replay.TRACED.add(target.tool)
        replay.announce(target.tool)
    for extra in "cache_info", "cache_clear":  # of functools.cache, which `wraps` leaves behind
        if hasattr(function, extra):
            setattr(wrapper, extra, getattr(function, extra))
    return functools.wraps(function)(wrapper)


def _plain(function: _Function, target: TracedFunction) -> _Function:
    awaitable = inspect.iscoroutinefunction(target.written)  # under a decorator that is not itself async

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = Call(target, args, kwargs)
        with call:
            recorded = call.recorded(is_plain=True)
            result = recorded[0] if recorded else function(*args, **kwargs)
        if type(result) is CoroutineType:
            call.note("promise")
            return _awaited(call, result)
        call.returned(result)
        return _ready(result) if recorded and awaitable else result

    return wrapper


async def _ready(value: Any) -> Any:
    return value


async def _awaited(call: Call, pending: Awaitable[Any]) -> Any:
    with call:
        result = await pending
    call.returned(result)
    return result


def _coroutine(function: _Function, target: TracedFunction) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = Call(target, args, kwargs)
        with call:
            recorded = call.recorded()
            result = recorded[0] if recorded else await function(*args, **kwargs)
        call.returned(result)
        return result

    return wrapper


def _generator(function: _Function, target: TracedFunction) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = Call(target, args, kwargs, steps=True)
        with call:
            recorded = call.recorded()
            inner = (item for item in recorded[0]) if recorded else function(*args, **kwargs)
        resume: _Function = inner.send
        sent: Any = None
        while True:
            try:
                with call:
                    item = resume(sent)
            except StopIteration as end:
                return end.value
            call.yielded(item)
            try:
                resume, sent = inner.send, (yield item)
            except BaseException as error:  # GeneratorExit too: the generator decides what closing means
                resume, sent = inner.throw, error

    return wrapper


def _async_generator(function: _Function, target: TracedFunction) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = Call(target, args, kwargs, steps=True)
        with call:
            recorded = call.recorded()
            inner = _each(recorded[0]) if recorded else function(*args, **kwargs)
        step = _first_step(inner)
        while True:
            try:
                with call:
                    item = await step
            except StopAsyncIteration:
                return
            call.yielded(item)
            try:
                step = inner.asend((yield item))
            except BaseException as error:
                step = inner.athrow(error)

    return wrapper


async def _each(items: list[Any]) -> AsyncGenerator[Any, Any]:
    for item in items:
        yield item


def _first_step(inner: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Start an async generator unseen by the event loop, which at shutdown would close it and its wrapper at once."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
