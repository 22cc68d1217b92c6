"""Setting types for HTTP and gRPC headers, whose values are treated as secrets."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("a header's name may hold only letters, digits, '-', '_' and '.'")
    return name


def header_value(secret: SecretStr) -> SecretStr:
    """Validate a header's value, and strip the whitespace around it."""
    value = secret.get_secret_value().strip()  # a token read from a file ends in a line break
    if not (value.isascii() and value.isprintable()):
        raise ValueError("a header's value may hold only printable ASCII characters")
    return SecretStr(value)


def _from_pairs(value: Any) -> Any:
    """The Collector also takes a list of `{name, value}`."""
    if isinstance(value, list) and all(isinstance(p, dict) and p.keys() == {"name", "value"} for p in value):
        return {str(pair["name"]): pair["value"] for pair in value}
    return value


HeaderName = Annotated[str, AfterValidator(_header_name)]
Headers = Annotated[
    dict[HeaderName, Annotated[SecretStr, AfterValidator(header_value)]],
    BeforeValidator(_from_pairs, json_schema_input_type=dict[str, str] | list[dict[Literal["name", "value"], str]]),
]


def revealed(headers: Headers) -> dict[str, str]:
    """Return the headers as plain text to send, with lower-case names."""
    return {name.lower(): value.get_secret_value() for name, value in headers.items()}
