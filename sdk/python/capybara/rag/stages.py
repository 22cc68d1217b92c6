"""The capture API: `Capture` records a run stage by stage, and `capture` records it in one call."""

from __future__ import annotations

import time
from _thread import RLock

from . import journal, shorthand
from .encoding import encode
from .errors import ErrorGuard, log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, TypeAlias

    from .records import CacheEvent, ChunkRecord, TokenBudget, TokenUsage, ToolCallRecord, Turn

    Plain: TypeAlias = Mapping[str, Any] | tuple[Any, ...]
    Chunks: TypeAlias = Iterable[ChunkRecord | Plain | str]
    Budget: TypeAlias = TokenBudget | Mapping[str, Any] | int
    Turns: TypeAlias = Iterable[Turn | Plain]
    CacheEvents: TypeAlias = Mapping[str, bool] | Iterable[CacheEvent | Plain]
    ToolCall: TypeAlias = ToolCallRecord | Plain
    Usage: TypeAlias = TokenUsage | Plain

_WORK = ("chunks", "context", "tool_call")


class Capture:
    """A run that is being recorded. A stage that fails is logged and left out; it raises only in strict mode."""

    def __init__(self, query: str, pipeline: str | None = None) -> None:
        self._run: dict[str, Any] = {"query": query, "response": "", "pipeline": pipeline}
        self._times: dict[str, Any] = {"start": time.time_ns()}
        self._run_id: str | None = None
        self._committing = RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_committing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Frameworks copy and pickle the state that a capture is passed around in."""
        vars(self).update(state, _committing=RLock())

    @property
    def run_id(self) -> str | None:
        """Such as `s2r3`, once the run is on disk."""
        return self._run_id

    def chunks(self, chunks: Chunks, requested_count: int | None = None, latency_ms: float | None = None) -> None:
        """What the retriever returned, and how many it was asked for. A chunk needs only `content`."""
        with self._stage("chunks"):
            self._run["chunks"] = [shorthand.chunk(c, i) for i, c in enumerate(shorthand.listed(chunks, "chunks"))]
            self._times["retrieved"] = self._times["prepared"]
            self._keep(requested_chunk_count=requested_count)
        self._took("retrieval", latency_ms)

    def context(self, final_prompt: str | None, token_budget: Budget | None = None) -> None:
        """The prompt as it was sent. The budget may be just the limit."""
        with self._stage("context"):
            self._keep(final_prompt=final_prompt)
            if token_budget is not None:
                self._run["token_budget"] = shorthand.budget(token_budget, final_prompt)

    def history(self, pre: Turns | None = None, post: Turns | None = None, eviction_reason: str | None = None) -> None:
        """The conversation before and after it was trimmed. A turn may be `{"user": "hi"}`."""
        with self._stage("history"):
            self._keep(eviction_reason=eviction_reason)
            for name, turns in (("history_pre", pre), ("history_post", post)):
                if turns is not None:
                    self._run[name] = [shorthand.turn(each) for each in shorthand.listed(turns, "history")]

    def cache(self, events: CacheEvents) -> None:
        """Which chunks came from a cache: `{chunk_id: hit}`."""
        with self._stage("cache"):
            self._run["cache_events"] = shorthand.cache_events(events)

    def semantic_cache(
        self,
        checked: bool,
        hit: bool = False,
        similarity_score: float | None = None,
        threshold: float | None = None,
        cached_query: str | None = None,
        cached_at: str | None = None,
        registered: bool = False,
    ) -> None:
        """Whether the whole answer came from a cache of similar queries."""
        with self._stage("semantic_cache"):
            self._run["cache"] = {
                "checked": checked,
                "hit": hit,
                "similarity_score": similarity_score,
                "threshold": threshold,
                "cached_query": cached_query,
                "cached_at": cached_at,
                "registered": registered,
            }

    def metadata_filter(
        self,
        applied: bool,
        candidate_count: int | None = None,
        excluded_count: int | None = None,
        filters: Mapping[str, Any] | None = None,
    ) -> None:
        """How many candidates a filter kept out before they were scored."""
        with self._stage("metadata_filter"):
            counts = {"candidate_count": candidate_count, "excluded_count": excluded_count}
            self._run["filter"] = {"applied": applied, **counts, "filters": filters}

    def tool_call(self, call: ToolCall) -> None:
        """Adds a call that has just returned."""
        with self._stage("tool_call"):
            filled = shorthand.tool_call(call)
            self._run.setdefault("tool_calls", []).append(filled)
            self._times.setdefault("tools", []).append(self._times["prepared"])

    def response(
        self, response: str, token_usage: Usage | None = None, model: str | None = None, latency_ms: float | None = None
    ) -> str | None:
        """The answer. This commits the run, and returns its id."""
        with self._stage("response", prepares=False):
            self._keep(response=response, model=model)
            if token_usage is not None:
                self._run["token_usage"] = shorthand.usage(token_usage)
        self._took("model", latency_ms)
        return self.commit()

    def commit(self) -> str | None:
        """Write the run, if not yet written. Returns its id, or None if writing failed."""
        with ErrorGuard("commit"), self._committing:
            if self._run_id is None:
                record = encode(self._run | {"times": self._times})
                self._run_id = journal.append(record, str(self._run["pipeline"] or ""))
        return self._run_id

    def _stage(self, name: str, prepares: bool = True) -> ErrorGuard:
        if self._run_id:
            log(f"{name}() came after {self._run_id} was committed, and is not in it")
        # The model call begins once the prompt is recorded, unless a retrieval or a tool call follows that.
        if prepares and (name in _WORK or "final_prompt" not in self._run):
            self._times["prepared"] = time.time_ns()
        return ErrorGuard(name)

    def _took(self, stage: str, latency_ms: float | None) -> None:
        """Keep a duration that the program measured, which takes the place of the time between its calls."""
        if latency_ms is not None:
            with ErrorGuard("latency_ms"):
                self._run.setdefault("latency_ms", {})[stage] = shorthand.milliseconds(latency_ms)

    def _keep(self, **fields: Any) -> None:
        self._run.update((name, value) for name, value in fields.items() if value is not None)


def capture(
    query: str,
    response: str,
    *,
    chunks: Chunks | None = None,
    requested_chunk_count: int | None = None,
    final_prompt: str | None = None,
    token_budget: Budget | None = None,
    history_pre: Turns | None = None,
    history_post: Turns | None = None,
    eviction_reason: str | None = None,
    cache_events: CacheEvents | None = None,
    tool_calls: Iterable[ToolCall] | None = None,
    model: str | None = None,
    token_usage: Usage | None = None,
    pipeline: str | None = None,
    latency_ms: float | None = None,
    retrieval_latency_ms: float | None = None,
    model_latency_ms: float | None = None,
) -> str | None:
    """Records a whole run. Returns its id, such as `s2r3`, once it is on disk; None if it could not be written."""
    run = Capture(query, pipeline)
    if chunks is not None:
        run.chunks(chunks, requested_chunk_count, retrieval_latency_ms)
    run.context(final_prompt, token_budget)
    run.history(history_pre, history_post, eviction_reason)
    if cache_events is not None:
        run.cache(cache_events)
    if tool_calls is not None:
        with ErrorGuard("capture"):
            for call in shorthand.listed(tool_calls, "tool_calls"):
                run.tool_call(call)
    run._times.clear()  # The stages happened earlier, at times unknown.
    run._took("run", latency_ms)
    return run.response(response, token_usage, model, model_latency_ms)
