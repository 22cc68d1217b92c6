"""Lets commands share a whole group of options, which Typer cannot do by itself."""

from collections.abc import Callable, Container
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

Command = Callable[..., None]


def option_group(name: str, build: Callable[..., Any], without: Container[str] = ()) -> Callable[[Command], Command]:
    """Replace a command's parameter `name` with all the parameters of `build`, and pass it `build`'s result.

    Those named in `without` keep their defaults.
    """

    def decorate(command: Command) -> Command:
        group = {key: each for key, each in signature(build).parameters.items() if key not in without}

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
