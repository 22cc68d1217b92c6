"""Lists the secrets in a span or log event, for the `secret_leak` detector."""

from collections.abc import Sequence

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from capybara_collector.analysis.secrets.rules import Secret
from capybara_collector.analysis.secrets.scanner import Scanner
from capybara_collector.analysis.secrets.wire import WireEditor
from capybara_collector.analysis.text.pattern_set import precompiled
from capybara_collector.pipeline.view import View


@precompiled
def default_scanner() -> Scanner:
    """The scanner that detection and masking share, so that its cache serves both."""
    return Scanner()


def secrets_of(view: View) -> list[Secret]:
    """The distinct secrets anywhere in the span that deserve a finding. Call it before `redact` masks them."""
    if not view.wire:
        return []
    scanner = default_scanner()
    if not (suspects := scanner.candidates(view.wire)):
        return []
    found: dict[Secret, None] = {}

    def note(text: bytes, key: str, offsets: Sequence[int] | None) -> bytes:
        found.update((leak, None) for hit in scanner.find(text, key, offsets) for leak in hit.leaks)
        return text

    descriptor = (LogRecord if view.step.event else Span).DESCRIPTOR
    WireEditor(note).rewrite(view.wire, descriptor, suspects)
    return list(found)
