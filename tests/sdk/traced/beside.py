"""Beside the program's own provider, and across forks."""

import multiprocessing
import warnings

import capybara
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

warnings.simplefilter("ignore", DeprecationWarning)
provider, kept = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(kept))
trace.set_tracer_provider(provider)
assert capybara.init() is provider

with trace.get_tracer("host").start_as_current_span("request"):
    capybara.trace(tool="parent")(lambda: 1)()
child = multiprocessing.get_context("fork").Process(target=capybara.trace(tool="child")(lambda: 2))
child.start()
child.join()
assert provider.force_flush()
assert ["capybara.entrypoint" in span.attributes for span in kept.get_finished_spans()] == [False, False]
