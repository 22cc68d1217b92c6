"""Serves the tools of LangChain and LangGraph, beneath their callbacks, so that the calls are still traced."""

import functools
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from .. import replay
from ..target import TracedFunction
from .serving import Decision, after, decide, outcome, serve_functions, served

_INJECTED = ("run_manager", "callbacks", "config", "runtime")
_call_id: ContextVar[str | None] = ContextVar("capybara_tool_call_id", default=None)


def patch() -> None:
    base = import_module("langchain_core.tools").BaseTool
    run, run_async = base.run, base.arun

    @functools.wraps(run)
    def noting_id(*args: Any, **kwargs: Any) -> Any:
        token = _call_id.set(kwargs.get("tool_call_id"))
        try:
            return run(*args, **kwargs)
        finally:
            _call_id.reset(token)

    @functools.wraps(run_async)
    async def noting_id_async(*args: Any, **kwargs: Any) -> Any:
        token = _call_id.set(kwargs.get("tool_call_id"))
        try:
            return await run_async(*args, **kwargs)
        finally:
            _call_id.reset(token)

    base.run, base.arun = noting_id, noting_id_async
    after(base, "__init__", functools.partial(_serve, base))


def _serve(base: type, tool: Any) -> None:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    if "Command" in str(TracedFunction(function, None, None, "tool").returns):
        return  # It changes the graph's state, which a recorded result cannot.

    def ask(arguments: dict[str, Any]) -> Decision | None:
        return decide(tool.name, {k: v for k, v in arguments.items() if k not in _INJECTED}, _call_id.get())

    def give(decision: Decision, returns: Any) -> Any:
        if decision["action"] == "raise" and tool.handle_tool_error and decision["type"] in ("Error", "ToolException"):
            raise import_module("langchain_core.tools").ToolException(decision["message"])
        if tool.response_format == "content_and_artifact":
            return outcome(decision), None
        return outcome(decision, str if _call_id.get() else returns)

    serve_functions(tool, base, ("func", "coroutine"), lambda each: served(each, ask, give))
    replay.announce(tool.name)
