"""Builds the detail pane's page for a run or a span. It reads the store, so call it on the run's query worker."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from capybara_collector.pipeline.model import Message, Step
from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.queries.findings import FindingRow
from capybara_collector.viewer.tui.open_run import OVERVIEW, OpenRun
from capybara_collector.viewer.tui.pages.entries import BLANK, Entry, heading
from capybara_collector.viewer.tui.pages.values import conversation, members
from capybara_collector.viewer.tui.styled_text import Line

_MOST_EVIDENCE = 10
_MOST_FINDINGS = _MOST_SCORES = 50


def page(run: OpenRun, position: int, raw: bool) -> tuple[str, list[Entry]]:
    """Return the title and entries for the row at `position`."""
    if position == OVERVIEW:
        return f"run {safe(run.name)}", list(_summary(run) if raw else _overview(run))
    title = labels.name(run.tree, run.node(position))
    return (f"{title} · raw", list(_raw(run, position, True))) if raw else (title, list(_span(run, position)))


def _overview(run: OpenRun) -> Iterator[Entry]:
    stored = run.tree.stored
    for title, span, text, most in (
        ("Question", stored.run.question_span, stored.question(), 4),
        ("Answer", stored.run.answer_span, stored.answer(), 30),
    ):
        if span:
            said = Entry(text=text, most=most) if text else Entry(text=labels.NOT_KEPT, style="dim")
            yield from (Entry(heading(title).head, value=text), said, BLANK)
        else:
            yield from (Entry([*heading(title).head, ("  none recorded", "dim")]), BLANK)
    for finding in run.version.findings[:_MOST_FINDINGS]:
        yield from (Entry(_finding_head(finding), link=run.positions.get(finding.span_id)), Entry(text=finding.summary))
    if more := run.version.findings[_MOST_FINDINGS:]:
        yield Entry(text=f"{units.plural(len(more), 'more finding')}; n steps through them.", style="dim")
    # The innermost failure is the cause; the spans around it only pass it on.
    if run.row.status == "error" and (causes := run.failed - {run.parents[position] for position in run.failed}):
        yield from _cited(run, max(causes))
    if run.version.findings or run.row.status == "error":
        yield BLANK
    for score in run.version.scores[-_MOST_SCORES:]:
        yield Entry([(labels.score(score), "bold"), (f"  {labels.score_origin(score)}", "dim")])
        yield from [Entry(text=score.comment, most=4)] * bool(score.comment)
    yield from [BLANK] * bool(run.version.scores)
    yield from (Entry(text=line, style="dim") for line in labels.run_facts(run.row))
    yield Entry([("id ", "dim")], run.row.id, "dim")


def _summary(run: OpenRun) -> Iterator[Entry]:
    return members({name: getattr(run.row, name) for name in run.row.__struct_fields__ if name != "key"})


def _span(run: OpenRun, position: int) -> Iterator[Entry]:
    """Yield a span's entries: the worst finding and any failure first, then its messages and attributes."""
    node = run.node(position)
    earlier, new, outputs = run.tree.exchange(node)
    findings = run.findings.get(position, [])
    worst, *others = [_finding(run, finding) for finding in findings[:_MOST_FINDINGS]] or [([], [])]
    if unshown := findings[_MOST_FINDINGS:]:
        others.append(([Entry(text=f"and {units.plural(len(unshown), 'more finding')}", style="dim"), BLANK], []))
    failure = [Entry([("x ", "bold error")], run.caption(position).failure, "error"), BLANK] * (position in run.failed)
    rest = [*worst[1], *(entry for gist, more in others for entry in (*gist, *more))]
    if isinstance(node, Step) and not run.tree.call_of(node) and node.kind != "retrieval":
        # However much evidence there is, a small screen has room for the reply.
        yield from (*worst[0], *failure, *conversation(outputs, run.tree.tools_by_call), *rest)
        yield from [heading("New in this turn" if node.kind == "llm" else "Given")] * bool(new)
        yield from conversation(new, run.tree.tools_by_call)
    else:
        yield from (*worst[0], *failure, *conversation([*new, *outputs], {}), *rest)
    if not (earlier or new or outputs):
        yield from (Entry(text="No messages were recorded on this span.", style="dim"), BLANK)
    if earlier:
        yield _earlier(run, earlier)
    yield from _raw(run, position, False)
    if isinstance(node, Step):
        yield from (BLANK, Entry(text=_facts(run, node), style="dim"))


def _finding(run: OpenRun, finding: FindingRow) -> tuple[list[Entry], list[Entry]]:
    """Return two lists of entries: the finding with its best evidence, and the remaining evidence."""
    evidence = run.evidence(finding)
    evidence.sort(key=lambda each: not ((call := run.tree.call_of(run.node(each))) and call.tool == finding.tool))
    cited = [list(_cited(run, each)) for each in evidence[:_MOST_EVIDENCE]]
    gist = [Entry(_finding_head(finding)), Entry(text=finding.summary), BLANK]
    gist += [*cited[0], BLANK] if cited else []
    more = [entry for each in cited[1:] for entry in each]
    if unshown := evidence[_MOST_EVIDENCE:]:
        more.append(Entry(text=f"and {units.plural(len(unshown), 'more span')}", style="dim"))
    return gist, [heading("More evidence"), *more, BLANK] if more else []


def _finding_head(finding: FindingRow) -> Line:
    return [(f"! {safe(finding.type, 60)}", "bold warning"), (f"  {finding.severity}", "dim")]


def _cited(run: OpenRun, position: int) -> Iterator[Entry]:
    """Yield a short summary of another span, with a link to it."""
    caption, name = run.caption(position), labels.name(run.tree, run.node(position))
    head = [
        (f"x {name}", "bold error") if caption.failure else (f"→ {name}", "bold"),
        (f" {labels.subject(run.tree, run.node(position))}", "dim"),
    ]
    yield Entry(head, link=position)
    if caption.failure:
        yield Entry([("  ", "")], caption.failure, "error", most=3)
    elif outputs := run.tree.exchange(run.node(position)).outputs:
        texts = [labels.NOT_KEPT if each.body.text is None else each.body.text for each in outputs]
        yield Entry([("  ", "")], "\n".join(texts).strip() or "(empty)", most=3)


def _earlier(run: OpenRun, messages: list[Message]) -> Entry:
    roles = {message.role for message in messages}
    title = "Instructions" if roles <= {"system", "tools"} else "Earlier in the conversation"
    return Entry(
        [(title, "dim")],
        value=[{"role": message.role, "text": message.body.text} for message in messages],
        holds=lambda: conversation(messages, run.tree.tools_by_call, folded=True),
        hint=units.plural(len(messages), "message"),
    )


def _raw(run: OpenRun, position: int, shown: bool) -> Iterator[Entry]:
    node = run.node(position)
    if not isinstance(node, Step):
        yield Entry(text="This call has no span: it is known from the model's messages.", style="dim")
        return
    rest = run.tree.stored.details(node.span)
    fields = "name kind span parent own_id service scope model provider finish tool call_id session user"
    outline = {name: getattr(node, name) for name in fields.split()} | {
        "start": units.iso_time(node.start),
        "end": units.iso_time(node.end),
        "status_message": rest.status_message,
        "dropped_attributes": rest.dropped_attributes,
    }
    events = [{"name": each.name, "time": units.iso_time(each.time), **each.attributes} for each in rest.events]
    groups: dict[str, Any] = {"Attributes": rest.attributes, "Events": events}
    if shown:
        groups["Links"] = [{"trace": each.trace, "span": each.span, **each.attributes} for each in rest.links]
        groups |= {"Span": {name: value for name, value in outline.items() if value}, "Resource": rest.resource}
    for title, value in groups.items():
        if value:
            head = [(title, "bold accent" if shown else "dim")]
            yield Entry(head, value=value, holds=partial(members, value), open=shown, hint=f"{len(value):,}")
            yield from [BLANK] * shown


def _facts(run: OpenRun, step: Step) -> str:
    facts = [step.kind, step.model, units.duration(step.end - step.start)]
    if billed := run.tree.billed.get(step.span):
        facts += labels.billing_facts(billed)
    return " · ".join(filter(None, [*facts, step.finish and f"finish {step.finish}"]))
