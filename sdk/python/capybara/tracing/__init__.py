"""Tracing: `init` exports spans, `trace` records a function's calls, `schema` declares what a tool returns."""

from .decorator import trace
from .schemas import schema
from .startup import init

__all__ = ["init", "schema", "trace"]
