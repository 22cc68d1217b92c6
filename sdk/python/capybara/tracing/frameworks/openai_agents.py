"""Serves the function tools of the OpenAI Agents SDK, which include those of MCP servers."""

import functools
import json
import re
from importlib import import_module
from typing import Any

from .. import replay
from .serving import after, decide, outcome

_DEFAULT_WORDING = re.compile(r"An error occurred while running the tool\. Please try again\. Error: (.*)", re.DOTALL)


def patch() -> None:
    agents = import_module("agents")
    after(agents.FunctionTool, "__init__", _serve)
    after(agents.Handoff, "__init__", lambda handoff: replay.announce(handoff.tool_name))  # It only changes the agent.


def _serve(tool: Any) -> None:
    # Beneath the tool's error handling where there is any, so that a recorded failure is handled as it was.
    is_handled = hasattr(tool.on_invoke_tool, "_invoke_tool_impl")
    owner, field = (tool.on_invoke_tool, "_invoke_tool_impl") if is_handled else (tool, "on_invoke_tool")
    invoke = getattr(owner, field)

    @functools.wraps(invoke)
    async def wrapper(context: Any, arguments: str) -> Any:
        name, call_id = getattr(context, "tool_name", tool.name), getattr(context, "tool_call_id", None)
        if not (decision := decide(name, _parsed(arguments), call_id)):
            return await invoke(context, arguments)
        if decision["action"] == "raise" and "told" in decision:
            if not is_handled:
                return decision["told"]
            if worded := _DEFAULT_WORDING.fullmatch(decision["told"]):
                decision["message"] = worded[1]
        return outcome(decision)

    if not hasattr(invoke, "capybara_served"):  # A copy of a tool shares its function.
        vars(wrapper)["capybara_served"] = True
        setattr(owner, field, wrapper)
    replay.announce(tool.name)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        return dict(json.loads(arguments))
    except (ValueError, TypeError):
        return {}
