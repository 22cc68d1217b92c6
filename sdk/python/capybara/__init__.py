"""Record what an AI program did, for capybara to show and check."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing `typing` for this would cost more than the rest of the package.

if TYPE_CHECKING:
    from .tracing import init as init
    from .tracing import schema as schema
    from .tracing import trace as trace
else:

    def __getattr__(name):
        """Loads tracing, and OpenTelemetry with it, only for programs that use it."""
        if name not in ("init", "schema", "trace"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import tracing

        globals()[name] = found = getattr(tracing, name)
        return found
