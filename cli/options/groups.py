"""Lets commands share a whole group of options, which Typer cannot do by itself."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

Command = Callable[..., None]


def option_group(name: str, gather: Callable[..., Any]) -> Callable[[Command], Command]:
    """The command takes the parameters of `gather` in the place of its own `name`, which gets what that returns."""

    def decorate(command: Command) -> Command:
        group = signature(gather).parameters

        @wraps(command)
        def gathering(**given: Any) -> None:
            gathered = gather(**{each: given.pop(each) for each in group})
            command(**given, **{name: gathered})

        parameters = [
            each.replace(kind=Parameter.KEYWORD_ONLY)
            for own in signature(command).parameters.values()
            for each in (group.values() if own.name == name else [own])
        ]
        vars(gathering)["__signature__"] = Signature(parameters)
        gathering.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathering

    return decorate
