"""Optional dataclasses for the values that capture stages take. Each ignores unknown keyword arguments."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")


def _lenient(cls: type[T]) -> type[T]:
    exact, known = cls.__init__, frozenset(cls.__annotations__)

    @wraps(exact)
    def lenient(self: T, /, *args: Any, **keywords: Any) -> None:
        exact(self, *args, **{name: keywords[name] for name in keywords.keys() & known})

    cls.__init__ = lenient  # type: ignore[method-assign, assignment]
    return cls


@_lenient
@dataclass
class ChunkRecord:
    """One retrieved chunk."""

    chunk_id: str
    source_doc_id: str
    content: str
    token_count: int
    retrieval_score: float | None = None
    rerank_score: float | None = None
    retrieval_path: str | None = None
    truncated: bool = False
    cache_hit: bool | None = None


@_lenient
@dataclass
class TokenBudget:
    """The context window's token limit, and how it was allocated."""

    total_limit: int
    chunks_allocated: int
    history_allocated: int
    system_allocated: int
    headroom: int


@_lenient
@dataclass
class TokenUsage:
    """The tokens that a model call used."""

    input_tokens: int
    output_tokens: int
    total_tokens: int


@_lenient
@dataclass
class Turn:
    """One message of the conversation history."""

    role: str
    content: str
    tokens: int | None = None


@_lenient
@dataclass
class CacheEvent:
    """Whether one chunk came from a cache."""

    chunk_id: str
    hit: bool
    cache_source: str | None = None


@_lenient
@dataclass
class ToolCallRecord:
    """One tool call, with its result or error."""

    tool_name: str
    arguments: dict[str, Any]
    result: str | None = None
    error: str | None = None
    latency_ms: float | None = None


@_lenient
@dataclass
class CacheRecord:
    """Whether the whole answer came from a cache of similar queries."""

    checked: bool
    hit: bool = False
    similarity_score: float | None = None
    threshold: float | None = None
    cached_query: str | None = None
    cached_at: str | None = None
    registered: bool = False


@_lenient
@dataclass
class FilterRecord:
    """What a metadata filter kept out of the retrieval."""

    applied: bool
    candidate_count: int | None = None
    excluded_count: int | None = None
    filters: dict[str, Any] | None = None


@_lenient
@dataclass
class RunRecord:
    """A whole run. `from_json` reads a line of the capture folder, once that is parsed."""

    query: str
    response: str
    chunks: list[ChunkRecord] | None = None
    requested_chunk_count: int | None = None
    final_prompt: str | None = None
    token_budget: TokenBudget | None = None
    history_pre: list[Turn] | None = None
    history_post: list[Turn] | None = None
    eviction_reason: str | None = None
    cache_events: list[CacheEvent] | None = None
    tool_calls: list[ToolCallRecord] | None = None
    model: str | None = None
    token_usage: TokenUsage | None = None
    cache: CacheRecord | None = None
    filter: FilterRecord | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> RunRecord:
        typed: dict[str, Any] = {
            name: [kind(**each) for each in value] if isinstance(value, list) else kind(**value)
            for name, kind in _NESTED.items()
            if (value := data.get(name)) is not None
        }
        return cls(**(data | typed))


_NESTED: dict[str, type] = {
    "chunks": ChunkRecord,
    "token_budget": TokenBudget,
    "history_pre": Turn,
    "history_post": Turn,
    "cache_events": CacheEvent,
    "tool_calls": ToolCallRecord,
    "token_usage": TokenUsage,
    "cache": CacheRecord,
    "filter": FilterRecord,
}
