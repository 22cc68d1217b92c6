"""Serves the tools of CrewAI."""

import functools
from importlib import import_module
from typing import Any

from .. import replay
from .serving import Decision, after, decide, outcome, serve_functions, served


def patch() -> None:
    base = import_module("crewai.tools").BaseTool
    after(base, "__init__", functools.partial(_serve, base))


def _serve(base: type, tool: Any) -> None:
    # The model knows "Issue Refund" as `issue_refund`.
    name = getattr(import_module("crewai.utilities.string_utils"), "sanitize_tool_name", str)(tool.name)

    def ask(arguments: dict[str, Any]) -> Decision | None:
        return decide(name, arguments, None)

    serve_functions(tool, base, ("func",), lambda each: served(each, ask, lambda decision, _: outcome(decision)))
    replay.announce(name, tool.name)
