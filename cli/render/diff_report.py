"""Prints the difference between two runs, for `diff` and `replay`."""

from collections.abc import Iterator

from capybara_collector.cli.render import print_lines, screen_width, styled
from capybara_collector.debugger.diff import Change, Diff, Row
from capybara_collector.report import comparison, units
from capybara_collector.report.safe_text import cut, width_of, wrapped

_STYLES = {"same": "dim", "changed": "warning", "removed": "error", "added": "added"}
_INDENT = " " * 6
_LINES = 6
_SPELLED_OUT = 1000  # changed calls; of those after, only the names of the fields that changed


def print_diff(difference: Diff) -> None:
    width = min(screen_width(), 120)
    changed = 0
    for entry in comparison.folded(difference):
        if isinstance(entry, int):
            print_lines([styled(f"  … {units.plural(entry, 'more call')}, the same", "dim")])
            continue
        index, row = entry
        if index == difference.first_divergence:
            print_lines([styled("── first divergence ".ljust(width, "─"), "bold")])
        changed += bool(row.changes)
        print_lines(_row(row, width, changed <= _SPELLED_OUT))
    if changed > _SPELLED_OUT:
        print_lines([styled(f"Text is shown for the first {_SPELLED_OUT:,} changes; --json has all.", "dim")])
    print_lines(["", comparison.verdict(difference), comparison.totals(difference)])


def _row(row: Row, width: int, with_text: bool) -> Iterator[str]:
    usage = comparison.usage(row)
    title = cut(f"{comparison.MARKS[row.status]} {comparison.title(row.call)}", max(width - len(usage) - 2, 20))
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
        text = comparison.side(pieces, status)
        lines = wrapped(text[: (_LINES + 1) * width], width) or ["(nothing)"]
        shown = lines if len(lines) <= _LINES else [*lines[:_LINES], "… (--json has all of it)"]
        yield from (styled(f"    {comparison.MARKS[status]} {line}", _STYLES[status]) for line in shown)
