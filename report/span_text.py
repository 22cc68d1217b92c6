"""One span in full, as text, for `show --span` and the MCP server."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from capybara_collector.pipeline.jsontext import text_of
from capybara_collector.pipeline.model import Message, Step
from capybara_collector.report import labels, units
from capybara_collector.report.run_tree import RunTree
from capybara_collector.report.safe_text import safe, spelled_out
from capybara_collector.report.transcript import finding_line
from capybara_collector.store.reader import Reader, RunRow


def span_text(store: Reader, row: RunRow, name: str) -> Iterator[str]:
    """Yield the lines of the named span. What is new in it comes before the conversation that it repeats."""
    tree = RunTree(store.load(row.key))
    step = tree.stored.find_span(name)
    billed, details = tree.billed.get(step.span), tree.stored.details(step.span)
    yield f"[{step.span}] {step.kind} {labels.name(tree, step)}"
    facts = [units.local_time(step.start), labels.took(step), step.model, step.finish and f"finish {step.finish}"]
    facts += [*(labels.billing_facts(billed) if billed else ()), step.parent and f"parent [{step.parent}]"]
    yield " · ".join(safe(fact) for fact in facts if fact)
    if step.failed:
        yield labels.failure(tree, step)
    yield from (finding_line(each) for each in store.findings(row.key)[::-1] if each.span_id == step.span)
    exchange = tree.exchange(step, _content_span(tree, step))
    yield from _messages("Input", exchange.new)
    yield from _messages("Output", exchange.outputs)
    yield from _values("Status", {"message": details.status_message} if details.status_message else {})
    for event in details.events:
        yield from _values(f"Event {safe(event.name, 100)}", {"time": units.iso_time(event.time), **event.attributes})
    yield from _messages("Instructions and earlier messages", exchange.earlier)
    yield from _values("Attributes", details.attributes)
    for link in details.links:
        yield from _values("Link", {"trace": link.trace, "span": link.span, **link.attributes})
    yield from _values("Resource", details.resource)


def _content_span(tree: RunTree, step: Step) -> str | None:
    """Where several spans describe a call, the one that holds its messages."""
    run = tree.stored.run
    return next((call.content_span for call in (*run.llm_calls, *run.retrievals) if call.step.span == step.span), None)


def _messages(title: str, messages: Sequence[Message]) -> Iterator[str]:
    if messages:
        yield from ("", title)
    for message in messages:
        yield from _entry(labels.message(message), labels.NOT_KEPT if message.body.text is None else message.body.text)


def _values(title: str, values: Mapping[str, Any]) -> Iterator[str]:
    if values:
        yield from ("", title)
    for key, value in values.items():
        yield from _entry(safe(key), text_of(value))


def _entry(name: str, text: str) -> Iterator[str]:
    """Yield a named text. Its later lines are indented further, so that none can pass for another entry."""
    first, *rest = [spelled_out(line.expandtabs(4)) for line in text.splitlines()] or [""]
    yield f"  {name}: {first}"
    yield from (f"    {line}" for line in rest)
