"""Records one call of a traced function as a span."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from traceback import format_exception
from typing import Any

from . import rebuild, replay, schemas, spans
from .target import TracedFunction
from .values import BoundedSerializer, dumps


class Call:
    """The span of one call. `with call:` makes it the current span, once per step for a generator.

    An exception that leaves the block ends the span, as a failure unless it only signals the generator's end.
    """

    def __init__(
        self, target: TracedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], *, steps: bool = False
    ) -> None:
        self._target = target
        self._steps = steps
        self._span: spans.trace.Span | None = None  # while it records
        self._context: spans.context.Context | None = None
        self._serializer = BoundedSerializer()
        self._items: list[Any] = []
        self._arguments = "{}"
        self.replayed = bool(target.tool and os.environ.get(replay.URL))
        with suppress(Exception):
            if spans.tracer:
                span = spans.tracer.start_span(target.span_name, attributes=target.attributes)
                self._context = spans.trace.set_span_in_context(span)
                self._span = span if span.is_recording() else None
        if self._span or self.replayed:
            with suppress(Exception):
                serializer = BoundedSerializer()
                named = target.by_name(args, kwargs)
                lone = next(iter(named.values())) if len(named) == 1 and not target.tool else None
                self._arguments = serializer.text(lone if isinstance(lone, str) else named)  # an agent's question
                self._record(
                    "gen_ai.tool.call.arguments" if target.tool else "input.value", self._arguments, serializer
                )

    def __enter__(self) -> None:
        if self._context is not None:
            self._token = spans.context.attach(self._context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # The garbage collector closes an abandoned coroutine in a context that never had our span.
        if self._context is not None and (kind is not GeneratorExit or spans.context.get_current() is self._context):
            # A span that a generator holds open across a yield is current again when it resumes.
            self._context = spans.context.get_current()
            spans.context.detach(self._token)
        if error is None:
            return
        if self._steps and isinstance(error, StopIteration | StopAsyncIteration | GeneratorExit):
            self.exhausted()
        elif kind is GeneratorExit or (isinstance(error, SystemExit) and not error.code):
            self._end()
        else:
            self._fail(error)

    def recorded(self, *, is_plain: bool = False) -> tuple[Any] | None:
        """During a replay, return the recorded value (or generator items) in a tuple; None means run the function.

        If a non-async function (`is_plain`) returned a coroutine, the value is a coroutine again.
        """
        if not self.replayed or not (tool := self._target.tool):
            return None
        decision = replay.ask(tool, self._arguments)
        if decision["action"] == "run":
            return None
        if decision["action"] == "stop":
            self._fail(replay.recorded_error("ReplayStopped", decision["message"]))
            replay.stop(decision["message"])

        async def later() -> Any:
            return self._outcome(tool, decision)

        return (later() if is_plain and decision.get("promise") else self._outcome(tool, decision),)

    def _outcome(self, tool: str, decision: dict[str, Any]) -> Any:
        if decision["action"] == "raise":
            raise replay.recorded_error(decision["type"], decision["message"])
        if decision.get("text") and not self._steps:
            return decision["output"]
        declared = schemas.DECLARED.get(tool)
        build = rebuild.items_of if self._steps else rebuild.value_of
        return build(decision["output"], self._target.returns, declared.hint if declared else Any)

    def note(self, flag: str) -> None:
        """Flag how the tool returned ("text" or "promise"), which a replay cannot tell from its output."""
        if self._span and self._target.tool:
            with suppress(Exception):
                self._span.set_attribute(f"capybara.{flag}", True)

    def yielded(self, item: object) -> None:
        if self._span:
            with suppress(Exception):
                self._serializer.append(self._items, item)

    def exhausted(self) -> None:
        self._end(lambda: dumps(self._items))

    def returned(self, value: object) -> None:
        if type(value) is str:
            self.note("text")
        self._end(lambda: self._serializer.text(value))

    def _fail(self, error: BaseException) -> None:
        if span := self._span:
            message = ""
            with suppress(Exception):
                message = BoundedSerializer().text(str(error))
            with suppress(Exception):
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(spans.trace.StatusCode.ERROR, message)
                stack = BoundedSerializer().text("".join(format_exception(error)))
                details = {"exception.type": type(error).__name__, "exception.message": message}
                span.add_event("exception", {**details, "exception.stacktrace": stack})
        self._end()

    def _end(self, output: Callable[[], str] | None = None) -> None:
        if not (span := self._span):
            return
        if output:
            with suppress(Exception):
                self._record(
                    "gen_ai.tool.call.result" if self._target.tool else "output.value", output(), self._serializer
                )
        self._span = None
        with suppress(Exception):
            span.end()

    def _record(self, key: str, text: str, serializer: BoundedSerializer) -> None:
        if self._span:
            self._span.set_attribute(key, text)
            if serializer.truncated:
                self._span.set_attribute("capybara.truncated", True)
