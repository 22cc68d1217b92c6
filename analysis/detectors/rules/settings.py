"""The YAML in which users write rules."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from ....pipeline.discovery import installed
from ....pipeline.model import Kind, Severity
from ....pipeline.settings import Duration, Settings
from ...detector import DetectorSettings


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _spelled(value: Any) -> Any:
    return [str(each).lower() if isinstance(each, bool) else each for each in _listed(value)]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _is_free(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
        raise ValueError("expected up to 64 lower-case letters, digits, _ and -, such as slow_search")
    if name == "any" or name in installed("detectors"):
        raise ValueError(f"{name} is taken by a built-in type; choose another name")
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(_spelled, str | list[str]), Field(min_length=1)]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


class Condition(Settings):
    """All that is given must hold. Names may be lists, and `*` in them stands for any text."""

    kind: Kind | None = None
    name: Names | None = None
    tool: Names | None = None
    model: Names | None = None
    service: Names | None = None
    status: Literal["ok", "error"] | None = None
    duration_over: Duration | None = None
    tokens_over: NonNegativeInt | None = None
    """Input and output together."""
    cost_usd_over: NonNegativeFloat | None = None
    attributes: dict[str, Names] = Field(default_factory=dict)
    """Of the span or its resource."""
    input: Pattern | None = None
    """A regular expression, searched for in a tool's arguments or a turn's new messages."""
    output: Pattern | None = None

    @model_validator(mode="before")
    @classmethod
    def _a_word_is_a_tool(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _can_tell_spans_apart(self) -> Self:
        if all(value in (None, {}) for _, value in self):
            raise ValueError("give at least one condition, such as tool: send_email")
        if self.tool and self.kind not in (None, "tool"):
            raise ValueError(f"a span of kind {self.kind} has no tool, so this would never match")
        return self


class Rule(Settings):
    name: Annotated[str, AfterValidator(_is_free)]
    """The type of its findings."""
    message: str = ""
    severity: Severity = "warning"
    when: Condition | None = None
    sequence: Annotated[tuple[Condition, ...], Field(min_length=2)] | None = None
    """Tools or conditions that are met in this order, whatever comes between them."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if bool(self.when) == bool(self.sequence):
            raise ValueError("give either when or sequence")
        return self


def _distinct(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    names = [rule.name for rule in rules]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two rules are named {twice}")
    return rules


class RulesSettings(DetectorSettings):
    define: Annotated[tuple[Rule, ...], AfterValidator(_distinct)] = ()
