"""The SDK's span exporter. OpenTelemetry's own logs errors when the collector is down, and delays exit to retry."""

import atexit
import copy
import logging
import os
import ssl
import sys
import threading
import time
from collections import deque
from contextlib import closing, suppress

from opentelemetry import context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from . import schemas
from .destination import NOT_HTTP, Destination
from .spans import ORIGIN

_DELAY = 0.2
_BATCH_SPANS = 512
_BATCH_BYTES = 4 << 20
_MAX_QUEUED_BYTES = 64 << 20
_SPAN_BYTES = 1024  # beside its text
_FLUSH_IDLE_SECONDS = 2.0
_MAX_FLUSH_MILLIS = 10_000
_BACKOFF = (0.25, 0.5, 1, 2, 4)


class Exporter(SpanProcessor):
    """A span processor that sends batches from a background thread, through a bounded queue."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._warned = self._closed = False
        self._reset()
        self._start()  # now, because no thread can be started once the program is exiting
        atexit.register(self.shutdown)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        """A forked child has no sending thread, and leaves what was queued to its parent."""
        self._queue: deque[tuple[ReadableSpan, int]] = deque()
        self._queued_bytes = 0  # with the batch being sent
        self._progress = threading.Condition()
        self._wake = threading.Event()
        self._started = self._used = False

    def _start(self) -> None:
        self._started = True
        threading.Thread(target=self._run, name="capybara-export", daemon=True).start()

    def on_end(self, span: ReadableSpan) -> None:
        with suppress(Exception):
            if self._closed or not span.context or not span.context.trace_flags.sampled:
                return
            size = _SPAN_BYTES + sum(len(each) for each in (span.attributes or {}).values() if type(each) is str)
            with self._progress:
                if self._queued_bytes < _MAX_QUEUED_BYTES:
                    self._queue.append((span, size))
                    self._queued_bytes += size
                if not self._used:
                    self._first_span()
            if len(self._queue) == _BATCH_SPANS:
                self._wake.set()

    def _first_span(self) -> None:
        self._used = True
        if not self._started:
            self._start()
        # A multiprocessing child leaves without running `atexit`.
        if util := sys.modules.get("multiprocessing.util"):
            util.Finalize(None, self.shutdown, exitpriority=0)

    def force_flush(self, timeout_millis: int = _MAX_FLUSH_MILLIS) -> bool:
        """Send the queued spans, giving up at the timeout or when the collector stops responding."""
        deadline = time.monotonic() + timeout_millis / 1000
        with self._progress:
            while self._queued_bytes:
                self._wake.set()
                left = deadline - time.monotonic()
                if left <= 0 or not self._progress.wait(min(left, _FLUSH_IDLE_SECONDS)):
                    return False
        return True

    def shutdown(self) -> None:
        if not self._closed:
            self._closed = True
            self.force_flush()

    def _run(self) -> None:
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while True:
            self._wake.wait(_DELAY)
            self._wake.clear()
            while self._queue:
                batch: list[ReadableSpan] = []
                total = 0
                while self._queue and len(batch) < _BATCH_SPANS and total < _BATCH_BYTES:
                    span, size = self._queue.popleft()
                    batch.append(span)
                    total += size
                with suppress(Exception):
                    self._send(batch)
                with self._progress:
                    self._queued_bytes -= total
                    self._progress.notify_all()

    def _send(self, batch: list[ReadableSpan]) -> None:
        try:
            connection = self._destination.connect()  # first, so that nothing is encoded for nobody
        except ssl.SSLError as error:
            return self._warn(f"no secure connection to the collector: {error}")
        with closing(connection):
            body = _encoded(batch)
            status = self._destination.post(connection, body)
            for pause in _BACKOFF:
                if status not in (429, 502, 503, 504):
                    break
                time.sleep(pause)
                status = self._destination.post(connection, body)
        if status == NOT_HTTP:
            return self._warn("the collector did not answer in HTTP: name its HTTP port, not its gRPC one")
        return self._warn(f"the collector refused spans with HTTP {status}") if status >= 300 else None

    def _warn(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            logging.getLogger("capybara").warning("capybara: %s", message)


def _encoded(batch: list[ReadableSpan]) -> bytes:
    try:
        return encode_spans([_annotated(span) for span in batch]).SerializeToString()
    except Exception:
        # One bad span must not cost its batch. Requests joined end to end are one request.
        return b"".join(_encoded([span]) for span in batch) if len(batch) > 1 else b""


def _annotated(span: ReadableSpan) -> ReadableSpan:
    """Return a copy of the span with capybara's attributes added, so that other exporters never see them."""
    own = span.attributes or {}
    added = dict(ORIGIN) if span.parent is None or span.parent.is_remote else {}
    traceloop = own.get("traceloop.entity.name") if own.get("traceloop.span.kind") == "tool" else None
    if declared := schemas.DECLARED.get(str(own.get("gen_ai.tool.name") or own.get("tool.name") or traceloop or "")):
        added["capybara.schema"] = declared.of_items if own.get("capybara.generator") else declared.text
    if not added:
        return span
    span = copy.copy(span)
    span._attributes = {**added, **own}
    return span
