"""Inspects a traced function once, when it is decorated."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import hints

_OPERATIONS = {"tool": "execute_tool", "agent": "invoke_agent", "llm": "chat"}


class TracedFunction:
    """A traced function's span name, attributes and parameter names, shared by all its calls."""

    def __init__(self, function: Callable[..., Any], name: str | None, tool: str | None, kind: str) -> None:
        self.written = written = _as_written(function)
        own_name = getattr(written, "__name__", None) if inspect.isroutine(written) else None
        own_name = type(function).__name__ if own_name in (None, "__call__") else own_name
        self.tool = tool or (own_name if kind == "tool" else None)
        self.span_name = name or (f"execute_tool {self.tool}" if self.tool else str(own_name))
        module, qualified = getattr(written, "__module__", ""), getattr(written, "__qualname__", own_name)
        self.attributes: dict[str, str | int] = {
            "gen_ai.operation.name": _OPERATIONS.get(kind, kind),
            "code.function.name": f"{module}.{qualified}",
            "capybara.target": f"{module}:{qualified}",
        }
        if self.tool:
            self.attributes["gen_ai.tool.name"] = self.tool
        if code := getattr(written, "__code__", None):
            self.attributes |= {"code.file.path": code.co_filename, "code.line.number": code.co_firstlineno}

        self._positional: list[str] = []
        self._rest = "args"
        with suppress(Exception):  # Some builtins have no signature.
            for each in inspect.signature(function).parameters.values():
                if each.kind is each.VAR_POSITIONAL:
                    self._rest = each.name
                elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
                    self._positional.append(each.name)
        in_class = str(qualified).rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")
        first = self._positional[0] if self._positional else None
        self._receiver = first if first == "self" or (first == "cls" and in_class) else None

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self._positional, args, strict=False))
        if len(args) > len(self._positional):
            named[self._rest] = args[len(self._positional) :]
        named |= kwargs
        if self._receiver:
            named.pop(self._receiver, None)
        return named

    @functools.cached_property
    def returns(self) -> Any:
        """The return annotation, read late so that the names in it exist by then."""
        with suppress(Exception):
            return hints.resolved(self.written.__annotations__["return"], self.written.__globals__)
        return Any


def _as_written(function: Any) -> Any:
    """The function under any decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _as_written(function.func)
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)
