"""The settings of the `rules` detector: the YAML in which users write rules."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, model_validator

from capybara_collector.analysis.detector import DetectorSettings
from capybara_collector.pipeline.discovery import installed
from capybara_collector.pipeline.model import Kind, Severity
from capybara_collector.pipeline.settings import Duration, Settings


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_strings(value: Any) -> Any:
    return [str(each).lower() if isinstance(each, bool) else each for each in _listed(value)]


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _unused_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name):
        raise ValueError("expected up to 64 lower-case letters, digits, _ and -, such as slow_search")
    if name == "any" or name in installed("detectors"):
        raise ValueError(f"{name} is taken by a built-in type; choose another name")
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(_as_strings, str | list[str]), Field(min_length=1)]
Regex = Annotated[str, Field(min_length=1), AfterValidator(_compiles)]


class Condition(Settings):
    """What a span must match. Every given key must hold. Names may be lists, and `*` in them matches any text."""

    kind: Kind | None = None
    """The span is of this kind."""
    name: Names | None = None
    """The span has this name, or one of a list. `*` matches any text, and case matters."""
    tool: Names | None = None
    """The span calls this tool. Matched like `name`."""
    model: Names | None = None
    """The span calls this model. Matched like `name`."""
    service: Names | None = None
    """The span belongs to this service. Matched like `name`."""
    status: Literal["ok", "error"] | None = None
    """The span ended with this status."""
    duration_over: Duration | None = None
    """The span took longer than this."""
    tokens_over: NonNegativeInt | None = None
    """The span's input and output tokens add up to more than this."""
    cost_usd_over: NonNegativeFloat | None = None
    """The span cost more than this, in US dollars. An unpriced call never matches."""
    attributes: dict[str, Names] = Field(default_factory=dict)
    """Each of these span or resource attributes matches, like `name`: `{http.response.status_code: "5*"}`."""
    input: Regex | None = None
    """This Python regular expression is found in a tool's arguments, a query, or a turn's new messages."""
    output: Regex | None = None
    """This Python regular expression is found in a tool's result, a document, or a model's reply or tool requests."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if all(value in (None, {}) for _, value in self):
            raise ValueError("give at least one condition, such as tool: send_email")
        if self.tool and self.kind not in (None, "tool"):
            raise ValueError(f"a span of kind {self.kind} has no tool, so this would never match")
        return self


def _tool_shorthand(value: Any) -> Any:
    return {"tool": value} if isinstance(value, str) else value


ToolOrCondition = Annotated[Condition, BeforeValidator(_tool_shorthand, str | Condition)]


class Rule(Settings):
    """A finding type that the user defines, and the spans that raise it."""

    name: Annotated[str, AfterValidator(_unused_name)]
    """The type of its findings: up to 64 lower-case letters, digits, `_` and `-`. It must not be a built-in type."""
    message: str = ""
    """The text of the finding's summary, after the name of the tool or model."""
    severity: Severity = "warning"
    """The severity of its findings."""
    when: ToolOrCondition | None = None
    """A condition, or a tool's name. Each span that meets it gets a finding."""
    sequence: Annotated[tuple[ToolOrCondition, ...], Field(min_length=2)] | None = None
    """Instead of `when`: two or more conditions that must be met in this order. Other spans may come between."""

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
    """The settings of the `rules` detector."""

    define: Annotated[tuple[Rule, ...], AfterValidator(_distinct)] = ()
    """The list of rules. Their names must differ."""
