"""Lets commands share a whole group of options, which Typer cannot do by itself."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

Command = Callable[..., None]


def option_group(name: str, build: Callable[..., Any]) -> Callable[[Command], Command]:
    """Replace a command's parameter `name` with all the parameters of `build`, and pass it `build`'s result."""

    def decorate(command: Command) -> Command:
        group = signature(build).parameters

        @wraps(command)
        def wrapper(**given: Any) -> None:
            built = build(**{each: given.pop(each) for each in group})
            command(**given, **{name: built})

        parameters = [
            each.replace(kind=Parameter.KEYWORD_ONLY)
            for own in signature(command).parameters.values()
            for each in (group.values() if own.name == name else [own])
        ]
        vars(wrapper)["__signature__"] = Signature(parameters)
        wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
        return wrapper

    return decorate
