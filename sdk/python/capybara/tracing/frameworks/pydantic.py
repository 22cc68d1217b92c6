"""Serves the tools of Pydantic AI, in the toolset that combines all of an agent's."""

import functools
from contextlib import suppress
from importlib import import_module
from typing import Any

from .. import replay
from ..target import TracedFunction
from .serving import decide, outcome

_RETRY_ADVICE = "\n\nFix the errors and try again."
_RETRIES = ("ModelRetry", "ToolRetryError")


def patch() -> None:
    combined = import_module("pydantic_ai.toolsets").CombinedToolset
    get_tools, call_tool = combined.get_tools, combined.call_tool

    @functools.wraps(get_tools)
    async def announcing(self: Any, *args: Any, **kwargs: Any) -> Any:
        tools = await get_tools(self, *args, **kwargs)
        replay.announce(*(name for name, tool in tools.items() if tool.tool_def.kind != "external"))
        return tools

    @functools.wraps(call_tool)
    async def serving(self: Any, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if tool.tool_def.kind == "output" or not (decision := decide(name, tool_args, ctx.tool_call_id)):
            return await call_tool(self, name, tool_args, ctx, tool)
        was_retried = decision.get("type") in _RETRIES or (decision.get("type") == "Error" and "told" in decision)
        if was_retried:
            message = str(decision.get("told", decision["message"])).removesuffix(_RETRY_ADVICE)
            raise import_module("pydantic_ai").ModelRetry(message)
        return outcome(decision, _returns(tool))

    combined.get_tools, combined.call_tool = announcing, serving


def _returns(tool: Any) -> Any:
    """The return annotation of the tool's function, if it has one."""
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    with suppress(AttributeError):
        return TracedFunction(tool.call_func.__self__.function, None, None, "tool").returns
    return Any
