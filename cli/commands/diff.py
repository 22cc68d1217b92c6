"""`capybara diff`."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from ...debugger.diff import Change, Diff, Row, diff_runs
from ...viewer import comparison, units
from ...viewer.text import cut, safe, width_of, wrapped
from .. import render
from ..options.named_run import named_run
from ..render import JsonOption, styled
from ..render.json_documents import move_document

_STYLES = {"same": "dim", "changed": "warning", "removed": "error", "added": "added"}
_INDENT = " " * 6
_LINES = 6
_SPELLED_OUT = 1000  # changed calls; of those after, only the names of the fields that changed


def diff(
    ctx: typer.Context,
    a: Annotated[str, typer.Argument(metavar="A", help="A run's id, the start of it, or `latest`.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to compare it with.")],
    json: JsonOption = False,
) -> None:
    """Compare two runs call by call, and mark where they first diverge."""
    with named_run(ctx, a) as (store_a, run_a), named_run(ctx, b) as (store_b, run_b):
        difference = diff_runs(store_a.load(run_a.key), store_b.load(run_b.key))
    if json:
        render.print_json([render.to_json(diff_document(difference, run_a.id, run_b.id))])
        return
    for mark, run, style in (("-", run_a, "error"), ("+", run_b, "added")):
        render.print_lines([styled(cut(f"{mark} {run.trace}  {safe(run.label)}", render.screen_width()), style)])
    render.print_lines([""])
    print_diff(difference)


def diff_document(difference: Diff, a: str, b: str) -> dict[str, Any]:
    def row_document(row: Row) -> dict[str, Any]:
        sides = {name: move and move_document(move) for name, move in (("a", row.a), ("b", row.b))}
        return {"status": row.status, **sides, "changes": row.changes, "chunks": row.chunks}

    return {
        "a": a,
        "b": b,
        "identical": difference.first_divergence is None,
        "first_divergence": difference.first_divergence,
        "totals": {"a": difference.a, "b": difference.b},
        "rows": list(map(row_document, difference.rows)),
    }


def print_diff(difference: Diff) -> None:
    width = min(render.screen_width(), 120)
    changed = 0
    for entry in comparison.folded(difference):
        if isinstance(entry, int):
            render.print_lines([styled(f"  … {units.plural(entry, 'more call')}, the same", "dim")])
            continue
        index, row = entry
        if index == difference.first_divergence:
            render.print_lines([styled("── first divergence ".ljust(width, "─"), "bold")])
        changed += bool(row.changes)
        render.print_lines(_row(row, width, changed <= _SPELLED_OUT))
    if changed > _SPELLED_OUT:
        render.print_lines([styled(f"Text is shown for the first {_SPELLED_OUT:,} changes; --json has all.", "dim")])
    render.print_lines(["", comparison.verdict(difference), comparison.totals(difference)])


def _row(row: Row, width: int, with_text: bool) -> Iterator[str]:
    usage = comparison.usage(row)
    title = cut(f"{comparison.MARKS[row.status]} {comparison.title(row.move)}", max(width - len(usage) - 2, 20))
    yield styled(title, _STYLES[row.status]) + " " * max(width - width_of(title) - len(usage), 2) + styled(usage, "dim")
    for change in row.changes:
        yield from _change(change, width - len(_INDENT)) if with_text else [f"    {change.field}"]
    for line, status in comparison.chunk_lines(row):
        yield "    " + styled(cut(line, width - 4), _STYLES[status])


def _change(change: Change, width: int) -> Iterator[str]:
    if brief := comparison.in_brief(change):
        yield f"    {change.field}: {brief}"
        return
    yield f"    {change.field}"
    pieces = comparison.changed_words(change.before, change.after)
    for status in ("removed", "added"):
        text = "".join(text for text, kind in pieces if kind in ("same", status))
        lines = wrapped(text[: (_LINES + 1) * width], width) or ["(nothing)"]
        shown = lines if len(lines) <= _LINES else [*lines[:_LINES], "… (--json has all of it)"]
        yield from (styled(f"    {comparison.MARKS[status]} {line}", _STYLES[status]) for line in shown)
