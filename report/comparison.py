"""Text for diff and blame results, shared by the CLI and the terminal interface."""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Literal

from capybara_collector.debugger.alignment import matching_blocks
from capybara_collector.debugger.blame.origins import Origin
from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.debugger.diff import Change, Chunk, Diff, Row
from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe

MARKS = {"same": " ", "changed": "~", "removed": "-", "added": "+"}
REASONS = 3  # shown of each suspect
ORIGINS = "Where the answer's figures and names first appeared"
NO_SUSPECTS = "This run has no model call, tool call or retrieval."
NO_EVIDENCE = "No finding or failure points at a call, so this order is only a guess."
NOT_FOLLOWED = "The content was not kept, so the answer could not be followed back."

_CONTEXT_WORDS = 8
_COMPARED_WORDS = 20_000
_COMPARED_LINES = 200_000
_CHUNK_PREVIEW = 80
_AFTER_LINE = re.compile(r"(?<=\n)(?!\Z)")
_WORD = re.compile(r"\d+(?:[.,]\d+|(?!))++|\w+|\s+|.")

Piece = tuple[str, Literal["same", "removed", "added"]]


def title(call: CallRecord) -> str:
    """Return a one-line title for a call: its name, and its arguments or the tools that it requested."""
    if call.kind != "llm":
        return f"{safe(call.name, 100)} {labels.preview(next(iter(call.inputs), None))}".rstrip()
    asked = ", ".join(message.name for message in call.outputs if message.role == "call")
    return safe(f"{call.name} → {asked}" if asked else call.name, 200)


def usage(row: Row) -> str:
    """Format a row's tokens and cost, showing both runs' values where they differ."""
    steps = [call.step for call in (row.a, row.b) if call and call.kind == "llm"]
    tokens = _both(*(units.amount(step.usage.input + step.usage.output) for step in steps if step.usage))
    dollars = _both(*(units.dollars(step.cost.total) for step in steps if step.cost))
    return "  ".join(filter(None, (tokens and f"{tokens} tokens", dollars)))


def totals(diff: Diff) -> str:
    sides = diff.a, diff.b
    tokens_in, tokens_out = (
        _both(*(units.NOT_RECORDED if units.lacks_tokens(s) else f"{getattr(s, name):,}" for s in sides))
        for name in ("tokens_in", "tokens_out")
    )
    cost = _both(*(units.cost(each) for each in sides))
    both = f"{tokens_in} tokens in · {tokens_out} out"
    tokens = f"tokens {units.NOT_RECORDED}" if all(map(units.lacks_tokens, sides)) else both
    return tokens + ("" if cost == "-" else f" · {cost}")


def verdict(diff: Diff) -> str:
    """Summarise a diff as counts of same, changed, removed and added calls."""
    if diff.first_divergence is None:
        return f"No difference in {units.plural(len(diff.rows), 'call')}."
    counts = ((status, sum(row.status == status for row in diff.rows)) for status in MARKS)
    return ", ".join(f"{count:,} {status}" for status, count in counts if count)


def folded(diff: Diff, context: int = 2) -> Iterator[tuple[int, Row] | int]:
    """Yield each row with its index. The middle of a long unchanged stretch is replaced by its row count."""
    for status, group in groupby(enumerate(diff.rows), lambda each: each[1].status):
        rows = list(group)
        if status == "same" and len(rows) > 2 * context + 1:
            yield from rows[:context]
            yield len(rows) - 2 * context
            yield from rows[-context:]
        else:
            yield from rows


def in_brief(change: Change) -> str:
    """Describe a change that needs no word diff (model, status or dropped content). Empty for any other."""
    if change.before is not None and change.after is not None and change.field not in ("model", "status"):
        return ""
    return safe(f"{change.before} → {change.after}") if change.before and change.after else f"changed {labels.NOT_KEPT}"


def source(origin: Origin) -> str:
    return f"{'said' if origin.call.kind == 'llm' else 'returned'} by {safe(origin.call.name, 60)}"


def chunk_lines(row: Row) -> Iterator[tuple[str, Literal["changed", "removed", "added"]]]:
    if row.chunks:
        yield from ((f"lost #{chunk.before}: {_chunk(chunk)}", "removed") for chunk in row.chunks.lost)
        yield from ((f"gained #{chunk.after}: {_chunk(chunk)}", "added") for chunk in row.chunks.gained)
        yield from ((f"moved #{c.before} → #{c.after}: {_chunk(c)}", "changed") for c in row.chunks.reordered)


def changed_words(before: str | None, after: str | None) -> list[Piece]:
    """Diff two texts word by word, shortening long unchanged stretches. The pieces have not been through `safe`."""
    if before is None or after is None:
        return [(f"changed {labels.NOT_KEPT}", "same")]
    old, new = ([word[0] for word in islice(_WORD.finditer(text), 2 * _COMPARED_WORDS + 1)] for text in (before, after))
    if len(old) + len(new) > 2 * _COMPARED_WORDS:
        # By lines. The last holds all that is left of a text with too many.
        old, new = (_AFTER_LINE.split(text, _COMPARED_LINES) for text in (before, after))
    pieces: list[Piece] = []
    i = j = 0
    for start_old, start_new, size in matching_blocks(old, new):
        kept = old[start_old : start_old + size]
        if size == 1 and kept[0].isspace() and (start_old, start_new) != (i, j):
            continue  # a space between two changed words belongs to the change
        if len(kept) > 4 * _CONTEXT_WORDS:
            kept[2 * _CONTEXT_WORDS : -2 * _CONTEXT_WORDS] = [" … "]
        removed, added = "".join(old[i:start_old]), "".join(new[j:start_new])
        pieces += [(removed, "removed"), (added, "added"), ("".join(kept), "same")]
        i, j = start_old + size, start_new + size
    return [piece for piece in pieces if piece[0]]


def side(pieces: list[Piece], status: str) -> str:
    """Rebuild one side of a word diff: the old text for `removed`, or the new text for `added`."""
    return "".join(text for text, kind in pieces if kind in ("same", status))


def _both(*sides: str) -> str:
    return " → ".join(dict.fromkeys(sides))


def _chunk(chunk: Chunk) -> str:
    return safe(labels.NOT_KEPT if chunk.text is None else chunk.text or chunk.id, _CHUNK_PREVIEW)
