"""`Block`, the type of an optional group of settings that is switched on by writing its key."""

from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

T = TypeVar("T")


def _named_is_on(value: Any) -> Any:
    return {} if value is None else value


# Off if it is left out. If it is named it is on, even with nothing under it.
Block = Annotated[T | None, BeforeValidator(_named_is_on), Field(exclude_if=lambda block: block is None)]
