"""The pane that lists runs."""

import time

from capybara_collector.report import labels, units
from capybara_collector.report.safe_text import safe
from capybara_collector.store.reader import RunRow
from capybara_collector.viewer.tui.panes.rows import CursorMoved, Rows, in_background
from capybara_collector.viewer.tui.query import MOST_HITS, Listing, Query, pattern_of
from capybara_collector.viewer.tui.query_worker import QueryWorker
from capybara_collector.viewer.tui.status import StatusMessage
from capybara_collector.viewer.tui.styled_text import Line, Part, as_text, fitted, marked

_TWO_LINES_FROM = 12  # the pane's height
_BEFORE_MATCH = 10


class RunsPane(Rows[int]):
    """Lists runs by key, loading only the rows near the visible area."""

    def __init__(self, worker: QueryWorker) -> None:
        super().__init__("runs")
        self.search = Query()
        self.marked: int | None = None  # to be compared with another
        self._worker = worker
        self._excerpts: dict[int, str] = {}
        self._rows: dict[int, RunRow] = {}
        self._asked: set[int] = set()
        self.label("runs")

    def take(self, search: Query, listing: Listing, keep: int | None) -> None:
        """Show a new listing, keeping the cursor on the run `keep` if it is listed."""
        was_asked = search == self.search
        steady, self.search, self._excerpts = was_asked and bool(self.items), search, listing.excerpts
        keys, cursor = listing.keys, self.cursor if steady else 0
        try:
            cursor = keys.index(keep or -1)
        except ValueError:
            if steady and keep and search.text:  # It no longer matches, but the user is reading it.
                keys = [*keys[:cursor], keep, *keys[cursor:]]
        self.placeholder = "No run matches; esc clears."
        self.show(keys, cursor, self._height, steady)
        count = f"latest {MOST_HITS}" if len(listing.excerpts) == MOST_HITS else f"{len(listing.keys):,}"
        self.label(f"runs · {count}", self._legend)
        self._read_rows()
        if listing.why_empty and not was_asked:
            self.post_message(StatusMessage("warning", listing.why_empty))
        if self.selected != keep:
            self.post_message(CursorMoved(self))

    def mark(self, key: int | None) -> None:
        self.marked = key
        self.border_subtitle = as_text(self.app, self._legend) or None
        self.refresh()

    def on_resize(self) -> None:
        self.show(self.items, self.cursor, self._height)

    def value(self, key: int) -> str:
        return self._rows[key].id if key in self._rows else ""

    def line(self, key: int, number: int, width: int) -> Line:
        if (run := self._rows.get(key)) is None:
            if key not in self._asked:
                self._read_rows()
            return []
        when = units.local_time(run.start_ns)
        if number == 0:
            label = [("◆ ", "bold accent") if key == self.marked else _mark(run), (safe(run.label) or "(unnamed)", "")]
            return fitted(label, width, [(f" {_short(when):>6}", "dim")] if self._height == 1 else ())
        if excerpt := safe(self._excerpts.get(key, "")):
            pattern = pattern_of(self.search.phrase)
            start = max(match.start() - _BEFORE_MATCH, 0) if pattern and (match := pattern.search(excerpt)) else 0
            return marked(fitted([(f"  …{excerpt[start:]}", "dim")], width), pattern)
        more = f" +{len(run.findings) - 1}" if run.findings[1:] else ""
        about = (safe(run.findings[0]) + more, "warning") if run.findings else (safe(run.service), "dim")
        cost = units.cost(run)
        return fitted([(f"  {when}  ", "dim"), about, (f"  {labels.scores(run)}", "dim")], width, [(f" {cost}", "dim")])

    @property
    def _legend(self) -> Line:
        said = " · ".join(filter(None, ("d diffs with ◆" * bool(self.marked), safe(self.search.text))))
        return [(said, "accent")] if said else ()

    @property
    def _height(self) -> int:
        return 2 if self.size.height >= _TWO_LINES_FROM or self._excerpts else 1

    def _read_rows(self) -> None:
        keys = [*self.in_view()]
        self._asked = set(keys)

        async def read() -> None:
            self._rows = await self._worker.read(lambda reader: reader.runs_by_key(keys, self.search.wanted.hide_muted))
            self.refresh()

        if keys:
            in_background(self, "rows", read)


def _mark(run: RunRow) -> Part:
    if run.status == "error":
        return "x ", "bold error"
    return ("! ", "bold warning") if run.findings else ("· " if run.status == "open" else "  ", "dim")


def _short(when: str) -> str:
    """The time alone for today, else the day."""
    return when[7:] if when[:6] == units.local_time(time.time_ns())[:6] else when[:6]
