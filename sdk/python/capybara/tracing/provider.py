"""Adds our exporter to the program's tracer provider, or sets one up."""

import logging
import os
import threading
from typing import cast

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider

from . import spans
from .destination import Destination
from .export import Exporter

_installed: TracerProvider | None = None
_locks: dict[int, threading.Lock] = {}  # by process, as a fork copies a lock in whatever state it is in


def install(service_name: str | None, endpoint: str | None) -> TracerProvider:
    global _installed
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if _installed is None:
            destination = Destination(endpoint)
            provider = _provider(service_name)
            provider.add_span_processor(Exporter(destination))
            spans.use(provider.get_tracer("capybara"))
            _installed = provider
        return _installed


def _provider(service_name: str | None) -> TracerProvider:
    current = trace.get_tracer_provider()
    if hasattr(current, "add_span_processor"):
        return cast(TracerProvider, current)
    name = service_name or OTELResourceDetector().detect().attributes.get(SERVICE_NAME) or "capybara"
    created = TracerProvider(resource=Resource.create({SERVICE_NAME: name}))
    if isinstance(current, trace.ProxyTracerProvider):
        trace.set_tracer_provider(created)
    else:
        message = "capybara: the tracer provider in use takes no exporter, so only @trace functions are recorded"
        logging.getLogger("capybara").warning(message)
    return created
