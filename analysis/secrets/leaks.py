"""The secrets that a span or log event gives away."""

from collections.abc import Iterable

from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ...pipeline.view import View
from ..search import prepared
from .patterns import SECRETS
from .scanner import Scanner, Secret
from .wire import WireEditor


@prepared
def default_scanner() -> Scanner:
    """Shared, so that what was confirmed for a finding is not confirmed again to be masked."""
    return Scanner(SECRETS)


# By their ids, the views in which `redact` has just found nothing. Holding them keeps those ids theirs.
_cleared: dict[int, View] = {}


def clear(views: Iterable[View]) -> None:
    """Spare `secrets_of` these views, in place of the last ones: a scan has found no candidate in them."""
    _cleared.clear()
    _cleared.update({id(view): view for view in views})


def secrets_of(view: View) -> list[Secret]:
    """Each distinct secret that is worth a finding, wherever in the span it sits. Call it before `redact`."""
    if id(view) in _cleared:
        return []
    scanner = default_scanner()
    if not (suspects := scanner.candidates(view.wire)):
        return []
    found: dict[Secret, None] = {}

    def note(text: bytes, key: str) -> bytes:
        found.update((hit.secret, None) for hit in scanner.find(text, key) if hit.leak)
        return text

    descriptor = (LogRecord if view.step.event else Span).DESCRIPTOR
    WireEditor(note, hides=lambda _: False).rewrite(view.wire, descriptor, suspects)
    return list(found)
