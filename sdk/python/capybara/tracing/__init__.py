"""Tracing: `init` exports spans, `trace` records calls, `schema` declares what a tool returns, `score` rates a run."""

from .decorator import trace
from .schemas import schema
from .scores import run_id, score
from .startup import init

__all__ = ["init", "run_id", "schema", "score", "trace"]
