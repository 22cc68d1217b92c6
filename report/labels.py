"""One-line, terminal-safe labels for runs and spans, shared by all interfaces."""

import re
from pathlib import PureWindowsPath
from typing import Any

from capybara_collector.analysis.calls.pairing import ToolCall
from capybara_collector.pipeline import jsontext
from capybara_collector.pipeline.model import Message, Score, Step
from capybara_collector.report import units
from capybara_collector.report.run_tree import Node, RunTree
from capybara_collector.report.safe_text import safe
from capybara_collector.store.reader import RunRow

NOT_KEPT = "(content not kept)"
_PREVIEW = 100
_SHORTEST_NS = 100  # files without times put their spans a few nanoseconds apart
_SHORT_PATH = 22
_PATH = re.compile(r"[^\s:/*\\]*(/[^\s:/*\\]+){2,}/?|[A-Za-z]:(\\[^\\]+){2,}")
_PARSED_UP_TO = 200_000


def name(tree: RunTree, node: Node) -> str:
    if isinstance(node, ToolCall):
        return f"{safe(node.tool, _PREVIEW)} (no span)"
    call = tree.tool_calls.get(node.span)
    return (call and safe(call.tool, _PREVIEW)) or safe(node.name, _PREVIEW) or "(unnamed)"


def subject(tree: RunTree, node: Node) -> str:
    """Return what distinguishes a span from others of its name: tool arguments, a query or a model. Reads the store."""
    if call := tree.call_of(node):
        return preview(tree.stored.arguments(call))
    assert isinstance(node, Step)
    if node.kind == "retrieval":
        return preview(next(iter(tree.stored.inputs(node.span)), None))
    if trace := tree.counted_in.get(node.span):
        return f"(counted in {trace[:8]})"
    if node.kind == "llm" and not any(word in node.model for word in node.name.split()[1:]):
        return "" if node.model in node.name else safe(node.model, _PREVIEW)
    return ""


def title(tree: RunTree, node: Node) -> str:
    return f"{name(tree, node)} {subject(tree, node)}".rstrip()


def preview(message: Message | None) -> str:
    arguments = _arguments(message)
    return safe(_named(arguments) if arguments is not None else (message and message.body.text) or "", _PREVIEW)


def _arguments(message: Message | None) -> dict[str, Any] | None:
    text = (message and message.body.text) or ""
    parsed = jsontext.structure(text) if len(text) <= _PARSED_UP_TO else None
    return parsed if isinstance(parsed, dict) else None


def _named(arguments: dict[str, Any]) -> str:
    return " ".join(f"{name}={jsontext.dumps(value)}" for name, value in arguments.items())


def gist(tree: RunTree, node: Node) -> str:
    """Return a short `subject` for narrow columns: the first text argument loses its name, and a path its folders."""
    arguments = (_arguments(tree.stored.arguments(call)) if (call := tree.call_of(node)) else None) or {}
    lead = next((name for name, value in arguments.items() if isinstance(value, str) and value.strip()), None)
    if lead is None:
        return subject(tree, node)
    text = arguments.pop(lead)
    if len(text) > _SHORT_PATH and _PATH.fullmatch(text):
        text = f"…/{PureWindowsPath(text).name}"  # which takes either slash
    return safe(f"{text[: _PREVIEW + 1]} {_named(arguments)}", _PREVIEW)


def failure(tree: RunTree, node: Node) -> str:
    """Return why a span failed, from its exception, status or result."""
    reasons = []
    if isinstance(node, Step):
        rest = tree.stored.details(node.span)
        for event in rest.events:
            said = (event.attributes.get(f"exception.{part}") for part in ("type", "message"))
            reasons.append(": ".join(str(part) for part in said if part))
        # After the exception's own words: some libraries put a whole traceback in the status.
        reasons += [rest.status_message, str(rest.attributes.get("error.type") or "")]
    if (call := tree.call_of(node)) and (result := tree.stored.result(call)):
        reasons.append(result.body.text or "")
    if reason := next(filter(str.strip, reasons), None):
        return f"failed: {safe(reason)}"
    return f"failed {NOT_KEPT}" if tree.lacks_content(node) else "failed, with no reason recorded"


def took(step: Step) -> str:
    """Return a span's duration, or nothing if its source recorded none."""
    return units.duration(step.end - step.start) if step.end - step.start >= _SHORTEST_NS else ""


def message(of: Message) -> str:
    """Return a message's role, with its tool, id and score if it has them."""
    scored = "" if of.score is None else f"score {score_value(of.score)}"
    return safe(f"{of.role} {of.name} {of.call_id} {scored} {'failed' * of.failed}", 2 * _PREVIEW)


def billing_facts(call: Step) -> list[str]:
    """Return a billed call's tokens and its price, or why it has none."""
    why = safe(units.why_unpriced(call), 2 * _PREVIEW) if call.usage or call.usage_problem else ""
    return [units.call_tokens(call), f"unpriced: {why}" if why else units.price(call)]


def scores(run: RunRow) -> str:
    """Return a run's scores on one line, such as `helpful=0.5, tone=rude`."""
    return safe(", ".join(f"{name}={score_value(value)}" for name, value in run.scores.items()))


def score(given: Score) -> str:
    """Return one score, such as `helpful=0 bad`."""
    values = (score_value(each) for each in (given.value, given.label) if each is not None)
    return safe(f"{given.name}={' '.join(values)}".strip())


def score_origin(given: Score) -> str:
    """Return who gave a score, and to which span."""
    return safe(", ".join(filter(None, [given.source, given.author, given.span and f"on span {given.span}"])))


def score_value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"


def run_facts(run: RunRow) -> list[str]:
    """Return a run's summary lines: when and where it ran, its call counts, tokens and cost."""
    took = units.duration(run.end_ns - run.start_ns)
    origin = [units.local_time(run.start_ns), took, f"{run.service} {run.version}", run.model]
    counts = {"span": run.spans, "model call": run.llm_calls, "tool call": run.tool_calls, "retrieval": run.retrievals}
    cached = f" ({run.tokens_cache_read:,} cached)" if run.tokens_cache_read else ""
    tokens = f"{run.tokens_in:,} tokens in{cached}, {run.tokens_out:,} out"
    if units.lacks_tokens(run):
        tokens = f"tokens {units.NOT_RECORDED}"
    cost = units.cost(run)
    if run.unpriced_calls and cost != "unpriced":
        cost += f" ({units.plural(run.unpriced_calls, 'call')} unpriced)"
    lines = (
        origin,
        [
            run.environment,
            run.session and f"session {run.session}",
            run.prompt_version and f"prompt {run.prompt_version}",
        ],
        [units.plural(count, noun) for noun, count in counts.items() if count],
        [tokens, cost] if cost != "-" else [],
        [f"scores: {scores(run)}"] if run.scores else [],
    )
    return [line for parts in lines if (line := " · ".join(filter(None, map(safe, parts))))]
