"""Record what an AI program did, for capybara to show and check.

`capture` and `start` record RAG runs on disk. `init`, `trace`, `schema` and `score` need the `otel` extra.
"""

from .rag.active import (
    cache,
    chunks,
    commit,
    context,
    history,
    metadata_filter,
    response,
    semantic_cache,
    start,
    tool_call,
)
from .rag.errors import set_strict
from .rag.stages import Capture, capture

# Tracing is left out, so that `import *` does not load it.
__all__ = [
    "CacheEvent",
    "CacheRecord",
    "Capture",
    "ChunkRecord",
    "FilterRecord",
    "RunRecord",
    "TokenBudget",
    "TokenUsage",
    "ToolCallRecord",
    "Turn",
    "cache",
    "capture",
    "chunks",
    "commit",
    "context",
    "history",
    "metadata_filter",
    "response",
    "semantic_cache",
    "set_strict",
    "start",
    "tool_call",
]

TYPE_CHECKING = False  # Importing `typing` for this would cost more than the rest of the package.

if TYPE_CHECKING:
    from .rag.records import (
        CacheEvent,
        CacheRecord,
        ChunkRecord,
        FilterRecord,
        RunRecord,
        TokenBudget,
        TokenUsage,
        ToolCallRecord,
        Turn,
    )
    from .tracing import init as init
    from .tracing import run_id as run_id
    from .tracing import schema as schema
    from .tracing import score as score
    from .tracing import trace as trace
else:

    def __getattr__(name):
        """Only a program that uses the dataclasses or tracing pays for importing them."""
        from importlib import import_module

        if name in __all__:
            module = import_module(".rag.records", __name__)
        elif name in ("init", "run_id", "schema", "score", "trace"):
            module = import_module(".tracing", __name__)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(module, name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})
