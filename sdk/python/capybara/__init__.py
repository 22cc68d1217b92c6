"""Record what an AI program did, for capybara to show and check.

`capture` and `start` record RAG runs on disk. `init`, `trace` and `schema` need the `otel` extra.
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

# Tracing is left out, so that `import *` works without its extra.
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
    from .tracing import schema as schema
    from .tracing import trace as trace
else:

    def __getattr__(name):
        """Only a program that uses the dataclasses or tracing pays for importing them."""
        if name in __all__:
            from .rag import records as module
        elif name in ("init", "schema", "trace"):
            module = _tracing(name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found = getattr(module, name)
        return found

    def __dir__():
        return sorted({*globals(), *__all__})

    def _tracing(name):
        from importlib import import_module

        try:
            return import_module(".tracing", __name__)
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("opentelemetry"):
                raise
            raise ModuleNotFoundError(
                f"capybara.{name} needs OpenTelemetry. Install this SDK again with its otel extra: "
                'pip install "PATH/TO/sdk/python[otel]"',
                name=error.name,
            ) from None
