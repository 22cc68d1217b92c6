"""The span tree pane."""

from collections.abc import Collection, Hashable

from capybara_collector.pipeline.model import Step
from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe, wrapped
from capybara_collector.viewer.tui.open_run import OVERVIEW, OpenRun, TreeRow, identity
from capybara_collector.viewer.tui.panes.rows import in_background
from capybara_collector.viewer.tui.panes.spans import SpanPane
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.styled_text import Line, Part, fitted

_BARS_FROM = 40  # the pane's width
_COSTS_FROM = 72
_WRAPS_FROM = 12  # its height
_MOST_FINDINGS = 3


class TreePane(SpanPane):
    """Draws a run's spans as a tree with timing bars, and a line under each failure or finding."""

    def __init__(self, worker: QueryWorker) -> None:
        super().__init__("tree")
        self._worker = worker
        self._folded: set[Hashable] = set()
        self._narrowed = False
        self._shows_plumbing = False
        self._asked: set[int] = set()
        self._sentences: dict[int, list[str]] = {}

    def open(self, run: OpenRun, position: int, kind: str, matches: Collection[Hashable] | None, same: bool) -> None:
        """Show the tree, or a flat list if filtered by `kind` or `matches`. `same` keeps the folds."""
        self.run, self._asked, self._narrowed = run, set(), bool(kind) or matches is not None
        if not same:
            self._folded, self._shows_plumbing = set(), False
        if not self._narrowed:
            self._shows_plumbing |= position != OVERVIEW and position not in run.main_rows
            above = run.parents.get(position)
            while above:
                self._folded.discard(identity(run.node(above)))
                above = run.parents[above]
            self._list(self._unfolded(), position, same)
            return
        positions = [
            each
            for each, (_, _, node) in run.tree_rows.items()
            if kind in ("", _kind(node)) and (matches is None or identity(node) in matches)
        ]
        self.placeholder = "No span matches; esc clears."
        self._list(positions, position, False)

    def on_resize(self) -> None:
        if self.selected is not None:
            self._list(list(self.items), self.selected, False)

    def action_choose(self) -> None:
        position = self.selected
        if position and not self._narrowed and self._has_children(position):
            self._folded ^= {identity(self.run.node(position))}
            self._list(self._unfolded(), position, True)
        else:
            super().action_choose()

    def toggle_plumbing(self) -> None:
        if self.selected is not None and not self._narrowed:
            self._shows_plumbing = not self._shows_plumbing
            self._list(self._unfolded(), self.selected if self.selected in self._layout[0] else OVERVIEW, True)

    @property
    def _layout(self) -> tuple[dict[int, TreeRow], dict[int, int]]:
        """The rows of the tree as it is shown, and their parents."""
        run = self.run
        return (run.tree_rows, run.parents) if self._shows_plumbing else (run.main_rows, run.main_parents)

    def line(self, position: int, number: int, width: int) -> Line:
        run = self.run
        if position == OVERVIEW:
            hidden = len(run.tree_rows) - len(self._layout[0])
            hint = f"  x lists {hidden:,} more spans" if hidden else ""
            return fitted([("  Question and answer", "bold"), (hint, "dim")], width)
        if (caption := run.captions.get(position)) is None and position not in self._asked:
            self._read_captions()
        findings, node = run.findings.get(position, []), run.node(position)
        guides, below = self._guides(position, width // 6)
        if number:
            failure = [(caption.failure.removeprefix("failed: ") if caption else "", "error")] * (
                position in run.failed
            )
            note = [*failure, *((text, "warning") for text in self._sentences[position])][number - 1]
            return fitted([(f"  {below}", "faint"), note], width)
        kind = _kind(node)
        mark, style = ("x ", "error") if position in run.failed else ("! ", "warning") if findings else ("  ", "")
        fold = "▸ " if not self._narrowed and identity(node) in self._folded else ""
        name = (labels.name(run.tree, node), style or ("dim" if kind == "other" else ""))
        left = [(mark, f"bold {style}".strip()), (guides, "faint"), (fold, "accent"), name]
        left.append((f" {caption.gist}" if caption and caption.gist else "", "dim"))
        return fitted(left, width, self._figures(node, style or kind, width) if isinstance(node, Step) else ())

    def _figures(self, step: Step, style: str, width: int) -> Line:
        parts = [(f" {units.duration(step.end - step.start):>6}", "dim")]
        if width >= _BARS_FROM:
            parts = [(" ", ""), *self._bar(step, style, width // 5), *parts]
        if width >= _COSTS_FROM:
            billed = self.run.tree.billed.get(step.span)
            cost = units.price(billed) if billed else ""
            parts.append((f" {cost:>8}", "dim"))
        return parts

    def _bar(self, step: Step, style: str, cells: int) -> list[Part]:
        """Draw a span's timing bar, at a resolution of half a cell."""
        row, halves = self.run.row, 2 * cells
        scale = halves / max(row.end_ns - row.start_ns, 1)
        start = min(max(int((step.start - row.start_ns) * scale), 0), halves - 1)
        end = min(max(round((step.end - row.start_ns) * scale), start + 1), halves)
        bar = "".join(" ╺╸━"[2 * (start <= half < end) + (start <= half + 1 < end)] for half in range(0, halves, 2))
        return [(bar, style)]

    def _guides(self, position: int, deepest: int) -> tuple[str, str]:
        """Return the tree guide lines for a span's row, and for the notes under it."""
        if self._narrowed:
            return "", "  "
        (rows, parents), beside, each = self._layout, "", position
        depth, last, node = rows[position]
        for _ in range(min(depth, deepest)):
            beside = ("  " if rows[each].last else "│ ") + beside
            each = parents[each]
        own = beside[:-2] + ("└ " if last else "├ ") if depth else ""
        unfolded = self._has_children(position) and identity(node) not in self._folded
        return own + (f"[{depth}] " if depth > deepest else ""), beside + ("│ " if unfolded else "  ")

    def _has_children(self, position: int) -> bool:
        return self.run.parents.get(position + 1) == position

    def _unfolded(self) -> list[int]:
        folded = {self.run.positions.get(each) for each in self._folded}
        positions, hidden_below = [OVERVIEW], None
        for position, (depth, _, _) in self._layout[0].items():
            if hidden_below is None or depth <= hidden_below:
                positions.append(position)
                hidden_below = depth if position in folded else None
        return positions

    def _list(self, positions: list[int], position: int, steady: bool) -> None:
        run = self.run
        self._sentences = {each: self._sentences_of(each) for each in {*run.failed, *run.findings} - {OVERVIEW}}
        notes = {each: (each in run.failed) + len(lines) for each, lines in self._sentences.items()}
        self.show(positions, self.index_of(positions, position), [1 + notes.get(each, 0) for each in positions], steady)

    def _sentences_of(self, position: int) -> list[str]:
        """Return the wrapped finding summaries to show under a span."""
        if not (findings := self.run.findings.get(position)):
            return []
        width = self.text_width
        room, lines = max(width - 2 - len(self._guides(position, width // 6)[1]), 10), []
        for finding in findings[:_MOST_FINDINGS]:
            first, *rest = wrapped(safe(finding.summary), room) or [safe(finding.type)]
            lines += [first, " ".join(rest)] if rest and self.size.height >= _WRAPS_FROM else [" ".join([first, *rest])]
        return lines

    def _read_captions(self) -> None:
        run, positions = self.run, [position for position in self.in_view() if position != OVERVIEW]
        self._asked = set(positions)

        async def read() -> None:
            await self._worker.read(run.reading(lambda: [run.caption(position) for position in positions]))
            self.refresh()

        in_background(self, "captions", read)


def _kind(node: object) -> str:
    return node.kind if isinstance(node, Step) else "tool"
