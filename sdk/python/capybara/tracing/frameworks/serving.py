"""What the frameworks' patches share: wrapping a tool's function so that it gives the recorded outcome."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from .. import rebuild, replay
from ..target import TracedFunction
from ..values import BoundedSerializer

Function = Callable[..., Any]
Decision = dict[str, Any]


def decide(tool: str, arguments: dict[str, Any], call_id: str | None) -> Decision | None:
    """Ask the replay about a call. None means run the function, which asks for itself if `trace` wraps it."""
    if tool in replay.TRACED:
        return None
    decision = replay.ask(tool, BoundedSerializer().text(arguments), call_id or "")
    if decision["action"] == "stop":
        replay.stop(decision["message"])
    return None if decision["action"] == "run" else decision


def outcome(decision: Decision, returns: Any = str) -> Any:
    """Return the recorded result, by default as the text that the model read, or raise the recorded error."""
    if decision["action"] == "raise":
        raise _error(decision["type"], decision["message"])
    if returns is str:
        return decision.get("told", decision["output"])
    return rebuild.value_of(decision["output"], returns, Any)


def _error(name: str, message: str) -> Exception:
    """Recreate an exception under the program's own class if possible, as frameworks choose by class what to catch."""
    made = replay.recorded_error(name, message)
    classes = {each for each in _subclasses(Exception) if each.__name__ == name and each.__module__ != "builtins"}
    if len(classes) == 1 and type(made).__init__ is Exception.__init__:
        members = {"__init__": Exception.__init__, "__str__": Exception.__str__, "__module__": "builtins"}
        try:
            made = type(name, (*classes,), members)(message)
        except TypeError:
            return made
    return made


def _subclasses(base: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(base)
    for each in direct:
        yield each
        yield from _subclasses(each)


def served(function: Function, ask: Callable[[dict[str, Any]], Decision | None], give: Function) -> Function:
    """Wrap a tool's function. `ask` takes its arguments by name, and `give` a decision and its return annotation."""
    target = TracedFunction(function, None, None, "tool")

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        decision = ask(target.by_name(args, kwargs))
        return give(decision, target.returns) if decision else function(*args, **kwargs)

    @functools.wraps(function)
    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        decision = ask(target.by_name(args, kwargs))
        return give(decision, target.returns) if decision else await function(*args, **kwargs)

    return async_wrapper if inspect.iscoroutinefunction(function) else wrapper


def serve_functions(tool: Any, base: type, fields: tuple[str, ...], wrap: Callable[[Function], Function]) -> None:
    """Wrap the functions that a tool object was given, or else the `_run` and `_arun` that its class defines."""
    given = [name for name in fields if callable(vars(tool).get(name))]
    if not (given and type(tool)._run.__module__.startswith(base.__module__.partition(".")[0] + ".")):
        given = [name for name in ("_run", "_arun") if getattr(type(tool), name, None) is not getattr(base, name, None)]
    for name in given:
        vars(tool)[name] = wrap(getattr(tool, name))


def after(owner: Any, method: str, then: Callable[[Any], None]) -> None:
    """Make a class pass each instance to `then` when `method` has run."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        then(self)

    setattr(owner, method, wrapper)
