"""The data returned by `explain`. None means that a value was not recorded, or was dropped as content."""

from typing import Literal

from msgspec import Struct


class Section(Struct):
    """The tokens used by one part of the context window."""

    name: str  # system, tools, chunks, history, results or other
    tokens: int | None
    allocated: int | None = None


class Tokens(Struct):
    """The context window's size, limit and sections."""

    total: int
    estimated: bool  # the model call reported no usage
    sections: list[Section]
    limit: int | None
    headroom: int | None  # negative when over the limit


class Chunk(Struct):
    """One retrieved chunk."""

    number: int  # from 1, over all of the run's retrievals
    id: str
    source: str | None
    path: str | None  # which retriever found it
    tokens: int | None
    retrieval_score: float | None
    rerank_score: float | None
    truncated: bool
    in_prompt: float | None  # how much of it the final prompt has, from 0 to 1
    cache_hit: bool | None
    content: str | None


class Scores(Struct):
    """Score statistics for one retrieval. Rerank scores are used if present, as the two kinds are not comparable."""

    kind: Literal["retrieval", "rerank", "distance"]
    top_chunk: int
    top: float
    bottom: float
    spread: float
    margin: float | None  # of the top chunk over the next


class Retrieval(Struct):
    """One retrieval's query and chunks."""

    span: str
    query: str | None
    requested: int | None
    chunks: list[Chunk]
    scores: Scores | None


class Repeat(Struct):
    """A chunk that duplicates or overlaps an earlier one."""

    chunk: int
    of: int  # the earlier chunk
    share: float = 1.0  # of the shorter one's words


class HistoryMessage(Struct):
    """A message evicted from the conversation history."""

    role: str
    content: str | None


class History(Struct):
    """How much conversation history was kept and evicted."""

    kept_turns: int | None
    evicted_turns: int
    evicted_tokens: int | None
    reason: str | None
    evicted: list[HistoryMessage]


class Cache(Struct):
    """Chunk cache hits, and prompt tokens read from the provider's cache."""

    hits: int  # of chunks
    misses: int
    prompt_tokens: int  # read from the provider's cache


class SemanticCache(Struct):
    """The result of looking up the query in a semantic cache."""

    hit: bool
    similarity: float | None
    threshold: float | None
    cached_query: str | None


class Filter(Struct):
    """What a metadata filter excluded from retrieval."""

    candidates: int | None
    excluded: int | None
    filters: str | None


class Explanation(Struct):
    """Everything known about the context window that produced a run's answer."""

    query: str | None
    response: str | None
    tokens: Tokens | None
    retrievals: list[Retrieval]
    duplicates: list[Repeat]
    overlaps: list[Repeat]
    truncated: list[int]  # chunks, by number
    history: History | None
    cache: Cache | None
    semantic_cache: SemanticCache | None
    filter: Filter | None
    final_prompt: str | None

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for retrieval in self.retrievals for chunk in retrieval.chunks]
