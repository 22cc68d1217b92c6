"""Builds the data for a run's blame, for its diff with another, and for the figures to mark in its answer."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from capybara_collector.analysis.text.figures import claims_in, is_stated
from capybara_collector.debugger.blame import blame_run
from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.debugger.diff import Change, Row, diff_runs
from capybara_collector.report import comparison
from capybara_collector.report.json_documents import Document
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import FindingRow

_SUSPECTS = 10
_DIFF_ROWS = 500
_PIECE = 5000  # characters of a changed text


def blame_document(stored: StoredRun, findings: Sequence[FindingRow], position: Mapping[str, int]) -> Document:
    found = blame_run(stored, findings)

    def call(record: CallRecord) -> Document:
        return {"node": position.get(record.step.span), "kind": record.kind, "title": comparison.title(record)}

    remarks = {
        comparison.NO_SUSPECTS: not found.suspects,
        comparison.NO_EVIDENCE: found.suspects and not found.has_evidence,
        comparison.NOT_FOLLOWED: stored.run.answer_span and stored.answer() is None,
    }
    return {
        "has_evidence": found.has_evidence,
        "remarks": [text for text, holds in remarks.items() if holds],
        "suspects": [
            call(each.call) | {"reasons": each.reasons[: comparison.REASONS]} for each in found.suspects[:_SUSPECTS]
        ],
        "origins_title": comparison.ORIGINS,
        "origins": [call(each.call) | {"term": each.term, "source": comparison.source(each)} for each in found.origins],
    }


def diff_document(a: StoredRun, b: StoredRun) -> Document:
    """Build the JSON of a diff. A row that is a number stands for that many calls which are the same."""
    diff = diff_runs(a, b)
    entries = comparison.folded(diff)
    rows = [
        entry if isinstance(entry, int) else _row(entry[1]) | {"diverges": entry[0] == diff.first_divergence}
        for entry in islice(entries, _DIFF_ROWS)
    ]
    summary = {"verdict": comparison.verdict(diff), "totals": comparison.totals(diff)}
    return summary | {"rows": rows, "more": next(entries, None) is not None}


def unsupported_figures(stored: StoredRun, findings: Iterable[FindingRow]) -> list[str]:
    """The figures in the answer that a finding objects to. Its summary names only the first few."""
    run = stored.run
    summaries = " ".join(each.summary for each in findings if each.type == "unsupported_claim" and not each.muted)
    if not (summaries and run.answer_span and (answer := stored.answer())):
        return []
    read = [
        *stored.inputs(run.answer_span),
        *(each for call in run.retrievals for each in stored.outputs(call.step.span)),
    ]
    sources = "\n".join(each.body.text or "" for each in read) if " more," in summaries else None
    return [
        claim.written
        for claim in claims_in(answer)
        if re.search(rf" {re.escape(claim.written)}(, | and )", summaries)
        or (sources and not is_stated(claim, sources))
    ]


def _row(row: Row) -> Document:
    return {
        "status": row.status,
        "title": comparison.title(row.call),
        "usage": comparison.usage(row),
        "span": row.call.step.span,
        "changes": [*map(_change, row.changes)],
        "chunks": [*comparison.chunk_lines(row)],
    }


def _change(change: Change) -> Document:
    brief = comparison.in_brief(change)
    pieces = [(brief, "same")] if brief else comparison.changed_words(change.before, change.after)
    cut = [(text if len(text) <= _PIECE else f"{text[:_PIECE]} …", kind) for text, kind in pieces]
    return {"field": change.field, "pieces": cut}
