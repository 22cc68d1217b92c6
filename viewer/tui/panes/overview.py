"""The overview's pane: figures over time, what changed, the top problems and the deploys."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from capybara_collector.analysis.statistics import Difference
from capybara_collector.report import stats_text, units
from capybara_collector.report.json_documents import Document
from capybara_collector.report.overview import compared_with, overview
from capybara_collector.report.safe_text import cut, safe, width_of
from capybara_collector.report.time_axis import period_before
from capybara_collector.store.aggregate.problems import problems
from capybara_collector.store.queries.findings import FindingFilter
from capybara_collector.store.queries.problems import Problem
from capybara_collector.store.reader import Reader
from capybara_collector.viewer.tui.panes.problems import LEGEND, problem_line
from capybara_collector.viewer.tui.panes.rows import Rows
from capybara_collector.viewer.tui.query import Query
from capybara_collector.viewer.tui.styled_text import Line, fitted

_PROBLEMS, _DEPLOYS, _SCORES = 5, 5, 6
# Each figure's name, the style of its bars, and the filters for its runs.
_FIGURES = {
    "runs": ("runs", "llm", {}),
    "failed": ("failed", "error", {"status": "error"}),
    "flagged": ("with findings", "warning", {"finding": "any"}),
    "cost": ("cost", "accent", {}),
    "p95": ("p95 latency", "retrieval", {}),
}
_NAME, _FIGURE = 14, 9  # widths
_BEFORE_BARS = _NAME + 2 * _FIGURE + 2
_WIDEST_BAR = 6
_ROOMY = 28  # the pane's height from which sections are set apart


class Summary(NamedTuple):
    """All that the overview shows."""

    query: Query
    figures: Document  # from `report.overview`
    changes: list[Difference] | None  # None if no period before has runs
    problems: list[Problem]


def summarise(reader: Reader, query: Query) -> Summary:
    wanted = query.wanted
    figures = overview(reader, wanted, None)
    changes = None
    if figures["now"] and figures["before"] and (before := period_before(reader, wanted)):
        changes = [
            each for each in compared_with(reader, before, wanted).metrics if each.verdict in ("worse", "better")
        ]
    return Summary(query, figures, changes, problems(reader, None, FindingFilter(muted=False, runs=wanted))[:_PROBLEMS])


class Row(NamedTuple):
    """One line, and the filters for the runs that it leads to, if any."""

    draw: Callable[[int], Line]
    filters: dict[str, str] | None = None
    has_bars: bool = False


class OverviewPane(Rows[Row]):
    """Draws a `Summary`. The cursor chooses a row, and left and right choose one of the bars."""

    _summary: Summary
    _chosen: str | None = None  # the bar's name; None for the whole period

    def present(self, summary: Summary) -> None:
        self._summary = summary
        self.placeholder = "No run matches; ] looks further back."
        self.label(f"overview · {safe(summary.query.text) or 'all time'}")
        self.show([*self._rows()] if summary.figures["now"] else [], self.cursor or 1, steady=True)

    def move_bar(self, by: int) -> None:
        if self.items:
            names = [*(bar["name"] for bar in self._bars(self.text_width)[0]), None]
            at = names.index(self._chosen) if self._chosen in names else len(names) - 1
            self._chosen = names[(at + by) % len(names)]
            self.refresh()

    def action_step(self, by: int) -> None:
        ahead = range(self.cursor + by, len(self.items) if by > 0 else -1, by)
        self.move_to(next((index for index in ahead if self.items[index].filters is not None), self.cursor))

    def action_choose(self) -> None:
        if self.selected and self.selected.filters is not None:
            self.screen.dismiss(self.value(self.selected) or " ")  # A blank search lists every run.

    def line(self, row: Row, number: int, width: int) -> Line:
        return fitted(row.draw(width), width)

    def value(self, row: Row) -> str:
        bar = self._bar if row.has_bars else None
        times = {"since": "", "from": _local(bar["from"]), "until": _local(bar["until"])} if bar else {}
        return self._summary.query.narrowed((row.filters or {}) | times).text

    @property
    def _bar(self) -> Document | None:
        return next((bar for bar in self._summary.figures["bars"] if bar["name"] == self._chosen), None)

    def _rows(self) -> Iterator[Row]:
        summary = self._summary
        scores = [key for key in summary.figures["now"] if key.startswith("scores.")][:_SCORES]
        names = {key: key.removeprefix("scores.") for key in scores}
        yield Row(self._heading)
        for key, (name, style, filters) in (
            _FIGURES | {key: (safe(name), "tool", {"score": name}) for key, name in names.items()}
        ).items():
            yield Row(partial(self._figure, key, name, style), filters, True)
        yield Row(self._deploy_marks)
        if summary.changes is not None:
            yield from self._section(
                "Since the period before", "" if summary.changes else "nothing stands out from chance"
            )
            yield from (Row(partial(_change, each), _filters_of(each)) for each in summary.changes)
        yield from self._section("Top problems", LEGEND if summary.problems else "none")
        yield from (Row(partial(problem_line, each), {"problem": each.latest.fingerprint}) for each in summary.problems)
        if deploys := summary.figures["deploys"][::-1][:_DEPLOYS]:
            yield from self._section("Deploys")
            yield from (
                Row(partial(_deploy, each), {"service": each["service"], "where": each["b"]}) for each in deploys
            )

    def _section(self, title: str, remark: str = "") -> Iterator[Row]:
        if self.size.height >= _ROOMY:
            yield Row(lambda _: [])
        yield Row(lambda width: fitted([(title, "bold accent")], width, [(f"{remark} ", "dim")]))

    def _bars(self, width: int) -> tuple[list[Document], int]:
        """The latest bars that fit, and how many cells each has."""
        room = max(width - _BEFORE_BARS - 1, 1)
        bars = self._summary.figures["bars"][-room:]
        return bars, min(room // max(len(bars), 1), _WIDEST_BAR)

    def _heading(self, width: int) -> Line:
        bars, cells = self._bars(width)
        if bar := self._bar:
            at = _BEFORE_BARS + cells * bars.index(bar) if bar in bars else 0
            return [(bar["name"].rjust(_NAME + _FIGURE).ljust(at) + "▾" * bool(at), "bold accent")]
        before = "before" * bool(self._summary.figures["before"])
        first, last = (each["name"] for each in (bars[0], bars[-1]))
        axis = (
            first + last.rjust(len(bars) * cells - len(first))
            if len(bars) * cells > 2 * len(first)
            else f"from {first}"
        )
        return [(f"{'now':>{_NAME + _FIGURE}}{before:>{_FIGURE}}  {axis}", "dim")]

    def _figure(self, key: str, name: str, style: str, width: int) -> Line:
        def part(figures: Document | None, field: str) -> str:
            return str((figures or {}).get(key, {}).get(field, ""))

        (bars, cells), whole, chosen = self._bars(width), self._summary.figures, self._bar
        now, before = (chosen["figures"], None) if chosen else (whole["now"], whole["before"])
        name = cut(name, _NAME)
        line = [(name + " " * (_NAME - width_of(name)), ""), ((part(now, "text") or "-").rjust(_FIGURE), "bold")]
        line += [(part(before, "text").rjust(_FIGURE) + "  ", "dim")]
        # Full blocks would merge with the line above.
        glyphs = stats_text.sparkline([(bar["figures"] or {}).get(key, {}).get("value") for bar in bars])
        for bar, glyph in zip(bars, glyphs.replace("█", "▇"), strict=True):
            shade = "bold" if bar is chosen else "faint" if bar["is_before"] or glyph == "·" else style
            line += [(glyph * max(cells - 1, 1), shade), (" " * (cells > 1), "")]
        note = f"  {part(now, 'note')}"
        return [*line, (note, "dim")] if _BEFORE_BARS + len(bars) * cells + len(note) <= width else line

    def _deploy_marks(self, width: int) -> Line:
        """Put a mark under each bar that has a deploy, and its name if there is room before the next."""
        bars, cells = self._bars(width)
        # Services that share a version get one mark. In a shared bar, the earliest version wins over any prompt.
        deploys = [*{each["name"]: each for each in self._summary.figures["deploys"][::-1]}.values()]
        deploys.sort(key=lambda each: (not each["b"].startswith("version="), each["time"]), reverse=True)
        names = {
            _BEFORE_BARS + index * cells: safe(deploy["name"])
            for deploy in deploys
            for index, bar in enumerate(bars)
            if bar["from"] <= deploy["time"] < bar["until"]
        }
        line, places = "", [*sorted(names), width]
        for start, end in pairwise(places):
            mark = f"▲{names[start]}"
            line += " " * (start - width_of(line)) + (mark if width_of(mark) <= end - start else "▲")
        return [(line, "accent")]


def _change(metric: Difference, width: int) -> Line:
    a, b = (stats_text.figure(metric.name, each) for each in (metric.a, metric.b))
    verdict = (f"  {metric.verdict:8}", "error" if metric.verdict == "worse" else "tool")
    return [verdict, (safe(metric.name), ""), (f"  {a} → {b}", "dim")]


def _filters_of(metric: Difference) -> dict[str, str]:
    kind, _, name = metric.name.partition(".")
    return {"findings": {"finding": name}, "scores": {"score": name}, "failed_runs": {"status": "error"}}.get(kind, {})


def _deploy(deploy: Document, width: int) -> Line:
    when = units.local_time(int(datetime.fromisoformat(deploy["time"]).timestamp()) * 10**9)
    return [("▲ ", "accent"), (f"{when}  ", "dim"), (safe(deploy["name"]), ""), (f"  {safe(deploy['service'])}", "dim")]


def _local(iso_time: str) -> str:
    """Format an ISO time as local time for a filter, leaving out a time of midnight."""
    return datetime.fromisoformat(iso_time).astimezone().replace(tzinfo=None).isoformat().removesuffix("T00:00:00")
