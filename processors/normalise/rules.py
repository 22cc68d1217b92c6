"""The format of a mapping, in which built-in conventions and users' own rules are both written."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from ...pipeline.model import Kind
from ...pipeline.settings import Settings

# Earlier ones win where a span is written in several.
BUILT_IN = (
    *("capybara", "helpers", "claude_code", "mcp", "langsmith", "spring_ai", "gen_ai", "openinference", "vercel_ai"),
    *("openllmetry", "langfuse", "mlflow", "logfire_agents", "logfire", "google"),
)


def _listed(value: Any) -> Any:
    values = [value] if isinstance(value, str | int) else value
    return [str(each).lower() if type(each) is bool else each for each in values] if type(values) is list else values


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


# Each is an attribute's key; `key#a.0.b` for a value inside it; `key#` for one that may be a JSON string; or `key.*`
# for the attributes indexed under it.
Sources = Annotated[tuple[str, ...], BeforeValidator(_listed)]

Words = Annotated[Sources, AfterValidator(lambda words: tuple(word.lower() for word in words))]

# An embedding is billed, but is no turn of the conversation: its step is of kind `other`.
RuleKind = Literal[Kind, "embedding"]


class KindRule(Settings):
    attr: str
    """An attribute's key, `key.*` for any under it, or `@name` for the span's name."""
    equals: Words = ()
    """Values in any letter case. With neither these nor `contains`, the attribute only has to be there."""
    contains: Words = ()
    """Parts of a value, in any letter case."""
    kind: Annotated[RuleKind, BeforeValidator(_lower)]
    guess: bool = False
    """Tried only after every rule that is not a guess."""


class Fields(Settings):
    model: Sources = ()
    provider: Sources = ()
    tier: Sources = ()
    response_id: Sources = ()
    finish: Sources = ()
    tool: Sources = ()
    call_id: Sources = ()
    session: Sources = ()
    user: Sources = ()
    project: Sources = ()
    own_id: Sources = ()
    own_run_id: Sources = ()
    error: Sources = ()
    """A value here marks the span as failed."""
    success: Sources = ()
    """False here marks the span as failed."""
    status: Sources = ()
    """`error` here marks the span as failed."""
    input_tokens: Sources = ()
    uncached_input_tokens: Sources = ()
    """For sources known to leave the cache out of their input count."""
    cache_apart: Sources = ()
    """Any value here says that `input_tokens` leaves the cache out."""
    output_tokens: Sources = ()
    reasoning_tokens_apart: Sources = ()
    """Added to the output count where the total shows that it leaves them out."""
    total_tokens: Sources = ()
    cache_read_tokens: Sources = ()
    cache_write_tokens: Sources = ()
    cache_write_1h_tokens: Sources = ()
    cost: Sources = ()
    """In US dollars."""


class Content(Settings):
    """What `input` and `output` hold follows from the span's kind. The others add to a model call's."""

    input: Sources = ()
    output: Sources = ()
    tools: Sources = ()
    system: Sources = ()
    thinking: Sources = ()
    tool_calls: Sources = ()
    events: Sources = ()
    """A JSON list of message events, the reply last."""


EventRole = Literal["system", "user", "assistant", "tool", "reply"]


class Mapping(Settings):
    only_for: Sources = ()
    """Limits the rules to spans whose name or instrumentation scope begins with one of these."""
    kind: tuple[KindRule, ...] = ()
    fields: Fields = Fields()
    model_call_fields: Fields = Fields()
    """Looked for only on model calls, and only where `fields` found nothing."""
    content: Content = Content()
    events: dict[str, EventRole] = {}  # noqa: RUF012
    """The events that are one message each, by name."""


def built_in() -> list[Mapping]:
    folder = Path(__file__).with_name("conventions")
    return [Mapping.model_validate(tomllib.loads((folder / f"{name}.toml").read_text("utf-8"))) for name in BUILT_IN]


def combine(mappings: Sequence[Mapping]) -> Mapping:
    """One mapping in which the earlier ones win."""
    return Mapping(
        kind=tuple(sorted((rule for mapping in mappings for rule in mapping.kind), key=lambda rule: rule.guess)),
        fields=_concatenate(Fields, [mapping.fields for mapping in mappings]),
        model_call_fields=_concatenate(Fields, [mapping.model_call_fields for mapping in mappings]),
        content=_concatenate(Content, [mapping.content for mapping in mappings]),
        events={name: role for mapping in reversed(mappings) for name, role in mapping.events.items()},
    )


Table = TypeVar("Table", Fields, Content)


def _concatenate(table: type[Table], parts: Iterable[Table]) -> Table:
    return table(**{name: tuple(s for part in parts for s in getattr(part, name)) for name in table.model_fields})
