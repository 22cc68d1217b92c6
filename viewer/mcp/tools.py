"""The server's tools. Their docstrings and parameters are what the coding agent reads."""

from typing import Annotated

from pydantic import Field

from capybara_collector.debugger.diff import diff_runs
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report import listings
from capybara_collector.report.sessions import find_run_or_session
from capybara_collector.report.sides import compare_named, parse_filter
from capybara_collector.report.span_text import span_text
from capybara_collector.report.transcript import session_transcript, transcript
from capybara_collector.store.aggregate.stats import Order, stats
from capybara_collector.store.queries.keys import NOT_UPGRADED, checked_keys
from capybara_collector.store.reader import Reader, RunRow, read_store
from capybara_collector.store.user_sql import run_query, view_columns
from capybara_collector.viewer.mcp.answers import page_of

Run = Annotated[str, Field(description="A run's id, a prefix of it, or `latest`.")]
Where = Annotated[
    str,
    Field(
        description="Conditions joined by commas, such as `service=shop,finding=any`. Keys: service, version, "
        "environment, status (ok, error), finding, tool, model, agent, session, user, tag, until, or any attribute."
    ),
]
Since = Annotated[str, Field(description="30m, 7d or 2026-03-01.")]
Scored = Annotated[str, Field(description="A test of a score, such as `helpful<0.5`.")]
Limit = Annotated[int, Field(ge=1, le=1000, description="Entries on a page.")]
Page = Annotated[int, Field(ge=1, le=100_000)]

NAMES = ("problems", "runs", "search", "show", "span", "blame", "diff", "stats", "compare", "sql")


class Tools:
    """Each call reads a new snapshot of the store, so it sees the runs that have arrived since the last."""

    def __init__(self, location: Location) -> None:
        self._location = location

    def problems(
        self, where: Where = "", since: Since = "", score: Scored = "", limit: Limit = 10, page: Page = 1
    ) -> str:
        """What goes wrong: findings grouped by cause, most urgent first, each with an example run. Start here."""
        with read_store(self._location) as store:
            found = listings.ranked_problems(store, parse_filter(store, where, since, score))
            return page_of(found, page, limit, _caveat(store))

    def runs(
        self,
        where: Where = "",
        since: Since = "",
        score: Scored = "",
        sort: Annotated[str, Field(description="start, cost, duration, tokens, findings or scores.NAME.")] = "start",
        reverse: bool = False,
        limit: Limit = 10,
        page: Page = 1,
    ) -> str:
        """List runs, newest or greatest first, with their findings (marked !) and scores."""
        with read_store(self._location) as store:
            return page_of(listings.runs(store, parse_filter(store, where, since, score), sort, reverse), page, limit)

    def search(
        self, text: str, where: Where = "", since: Since = "", score: Scored = "", limit: Limit = 10, page: Page = 1
    ) -> str:
        """Find runs whose messages or tool data have this exact phrase, in any case. Its last word may be a prefix."""
        with read_store(self._location) as store:
            wanted = parse_filter(store, where, since, score)
            return page_of(listings.matches(store, text, wanted, page * limit + 1), page, limit)

    def show(self, run: Run, page: Page = 1) -> str:
        """The transcript of a run, or of a session: findings, messages, and each call with its [span id]."""
        with read_store(self._location) as store:
            found = find_run_or_session(store, run)
            lines = transcript(store, found) if isinstance(found, RunRow) else session_transcript(store, found)
            return page_of(lines, page)

    def span(
        self, run: Run, span: Annotated[str, Field(description="A span's id, or a prefix.")], page: Page = 1
    ) -> str:
        """One span in full: the messages that `show` shortens, its error, events and attributes."""
        with read_store(self._location) as store:
            return page_of(span_text(store, store.resolve(run), span), page)

    def blame(self, run: Run, limit: Annotated[int, Field(ge=1, description="Suspects.")] = 3, page: Page = 1) -> str:
        """Rank the calls most likely to have caused a bad run, with reasons."""
        with read_store(self._location) as store:
            return page_of(listings.suspects(store, store.whole(store.resolve(run)), limit), page)

    def diff(self, a: Run, b: Run, page: Page = 1) -> str:
        """Align two runs call by call, and show where they diverge: ~ changed, - only in A, + only in B."""
        with read_store(self._location) as store:
            sides = [store.load(store.whole(store.resolve(name)).key) for name in (a, b)]
            return page_of(listings.differences(diff_runs(*sides)), page)

    def stats(
        self,
        by: Annotated[str, Field(description="hour, day, week, month or keys of `where`, joined by commas.")] = "",
        where: Where = "",
        since: Since = "",
        score: Scored = "",
        sort: Order | None = None,
        limit: Limit = 10,
        page: Page = 1,
    ) -> str:
        """Runs, failures, findings, scores, cost and latency for each group. `by=tool` adds error rates."""
        with read_store(self._location) as store:
            wanted, keys = parse_filter(store, where, since, score), checked_keys(store, by.replace(",", " ").split())
            found = stats(store, wanted, keys, page * limit + 1, sort, None)
            return page_of(listings.groups(store, wanted, found, latest_first=not sort), page, limit, _caveat(store))

    def compare(
        self,
        a: Annotated[str, Field(description="The baseline, such as `version=1.4` or `since=14d,until=7d`.")],
        b: Annotated[str, Field(description="The runs to judge.")],
        where: Where = "",
        since: Since = "",
        score: Scored = "",
        lower_is_better: Annotated[tuple[str, ...], Field(description="Names of scores.")] = (),
        page: Page = 1,
    ) -> str:
        """Test whether one set of runs is worse than another in failures, cost, latency, findings or scores."""
        with read_store(self._location) as store:
            found = compare_named(store, a, b, parse_filter(store, where, since, score), lower_is_better)
            return page_of(listings.compared(store, found), page, heading=_caveat(store))

    def sql(self, query: str = "", limit: Limit = 50, page: Page = 1) -> str:
        """Run one read-only SELECT on v_runs, v_spans, v_model_calls, v_tool_calls, v_findings and v_scores.

        With no query, list their columns and name the SQL dialect. They hold no messages: use `search` for those.
        """
        if not query.strip():
            return view_columns(self._location)
        result = run_query(self._location, query, page * limit + 1)
        return page_of(listings.rows(result), page, limit, listings.column_names(result))


def _caveat(store: Reader) -> str:
    return NOT_UPGRADED if store.lacks_dimensions else ""
