"""The format of a mapping, in which built-in conventions and users' own rules are both written."""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator

from capybara_collector.analysis.text.spacing import plain_spaces
from capybara_collector.pipeline.model import Kind
from capybara_collector.pipeline.settings import Settings

# Earlier ones win where a span is written in several.
BUILT_IN = (
    *("capybara", "helpers", "claude_code", "mcp", "langsmith", "spring_ai", "gen_ai", "openinference", "vercel_ai"),
    *("openllmetry", "langfuse", "mlflow", "logfire_agents", "logfire", "google"),
)


def _listed(value: Any) -> Any:
    values = [value] if isinstance(value, str | int) else value
    return [str(each).lower() if type(each) is bool else each for each in values] if type(values) is list else values


def _lower(value: Any) -> Any:
    return comparable(value).strip() if isinstance(value, str) else value


def comparable(text: str) -> str:
    """How both a rule's words and a span's value are spelled to compare them."""
    return plain_spaces(text).lower()


def _key(typed: str) -> str:
    return plain_spaces(typed).strip()


def _each(tidy: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(lambda typed: tuple(map(tidy, typed)))


Key = Annotated[str, AfterValidator(_key)]
_Texts = Annotated[tuple[str, ...], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


# Each is an attribute's key; `key#a.0.b` for a value inside it; `key#` for one that may be a JSON string; or `key.*`
# for the attributes indexed under it.
Sources = Annotated[_Texts, _each(_key)]

# An embedding is billed, but is no turn of the conversation: its step is of kind `other`.
RuleKind = Literal[Kind, "embedding"]


class KindRule(Settings):
    attr: Key
    """An attribute's key, `key.*` for any under it, or `@name` for the span's name."""
    equals: Annotated[_Texts, _each(_lower)] = ()
    """Values in any letter case. With neither these nor `contains`, the attribute only has to be there."""
    contains: Annotated[_Texts, _each(comparable)] = ()
    """Parts of a value, in any letter case."""
    kind: Annotated[RuleKind, BeforeValidator(_lower)]
    """What a span that matches is."""
    guess: bool = False
    """Tried only after every rule that is not a guess."""


class Fields(Settings):
    model: Sources = ()
    """The model's name."""
    provider: Sources = ()
    """Who serves the model."""
    tier: Sources = ()
    """A service tier or speed that changes the price."""
    response_id: Sources = ()
    """The provider's id for the reply."""
    finish: Sources = ()
    """Why the reply ended."""
    tool: Sources = ()
    """The tool's name."""
    call_id: Sources = ()
    """The id that ties a tool call to its result."""
    session: Sources = ()
    """The session's id."""
    user: Sources = ()
    """The user's id."""
    project: Sources = ()
    """The project's name."""
    own_id: Sources = ()
    """The id that a file or log gave the span."""
    own_run_id: Sources = ()
    """The id that a file or log gave the run."""
    error: Sources = ()
    """A value here marks the span as failed."""
    success: Sources = ()
    """False here marks the span as failed."""
    status: Sources = ()
    """A word such as `error`, `failed` or `timeout` here marks the span as failed."""
    input_tokens: Sources = ()
    """The input count."""
    uncached_input_tokens: Sources = ()
    """For sources known to leave the cache out of their input count."""
    cache_apart: Sources = ()
    """Any value here says that `input_tokens` leaves the cache out."""
    output_tokens: Sources = ()
    """The output count."""
    reasoning_tokens_apart: Sources = ()
    """Added to the output count where the total shows that it leaves them out."""
    total_tokens: Sources = ()
    """Input and output together."""
    cache_read_tokens: Sources = ()
    """Input that was read from the cache."""
    cache_write_tokens: Sources = ()
    """Input that was written to the cache."""
    cache_write_1h_tokens: Sources = ()
    """The part of that which was written for an hour."""
    cost: Sources = ()
    """What the source says that it cost, in US dollars."""


class Content(Settings):
    input: Sources = ()
    """What went in: messages, a tool's arguments or a query, by the span's kind."""
    output: Sources = ()
    """What came out: a reply, a tool's result or documents."""
    tools: Sources = ()
    """The tools on offer to a model call."""
    system: Sources = ()
    """Its system prompt."""
    thinking: Sources = ()
    """Its reasoning."""
    tool_calls: Sources = ()
    """The calls that it asked for."""
    events: Sources = ()
    """A JSON list of message events, the reply last."""


EventRole = Literal["system", "user", "assistant", "tool", "reply"]


class Mapping(Settings):
    only_for: Annotated[_Texts, _each(plain_spaces)] = ()
    """Limits the rules to spans whose name or instrumentation scope begins with one of these."""
    kind: tuple[KindRule, ...] = ()
    """Rules that say what a span is."""
    fields: Fields = Fields()
    """Where each value is found. Each key takes a list of places, and the first that holds a value is used."""
    model_call_fields: Fields = Fields()
    """Looked for only on model calls, and only where `fields` found nothing."""
    content: Content = Content()
    """Where messages are found, likewise."""
    events: dict[Key, EventRole] = {}  # noqa: RUF012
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
