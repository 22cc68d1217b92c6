"""The base of every component's settings, and the value types that they share."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer

from .durations import format_duration, parse_duration

# Held as seconds.
Duration = Annotated[
    float, BeforeValidator(parse_duration, json_schema_input_type=str), PlainSerializer(format_duration)
]


class Settings(BaseModel):
    """Unknown keys are errors. Give a secret the type `SecretStr`, so that it is never printed."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def store_path(self) -> Path | None:
        """The file that this component stores runs in, if it is a store. State is kept beside it."""
        return None
