"""The controller for the list of runs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace
from textual.widget import Widget

from capybara_collector.debugger.call_records import CallRecord
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.store.queries.live import LiveReader
from capybara_collector.viewer.tui.browser.inspector import Inspector
from capybara_collector.viewer.tui.panes.rows import in_background
from capybara_collector.viewer.tui.panes.runs import RunsPane
from capybara_collector.viewer.tui.query import Listing, Query
from capybara_collector.viewer.tui.query_worker import QueryWorkers
from capybara_collector.viewer.tui.status import Status, StatusMessage

_POLL_SECONDS = 0.4
_BACKOFF = 4  # times as long as a refresh took, before the next
_MAX_POLL_SECONDS = 5.0
_FIRST_RUNS = 200


class RunList:
    """Fills the runs pane with the runs that match the search, and polls the store for changes."""

    def __init__(
        self,
        owner: Widget,
        queries: QueryWorkers,
        runs: RunsPane,
        inspector: Inspector,
        search: Query,
        focus: Callable[[Widget], None],
        listed: Callable[[bool], None],
    ) -> None:
        """`listed` is called after each listing, with whether the store has no run to show."""
        self._owner, self._queries, self._runs, self._inspector = owner, queries, runs, inspector
        self._focus, self._listed = focus, listed
        self.search = search
        self.others = 0  # traces that are no agent runs
        self._version: object = None

    def narrow(self, text: str, select: int | None = None) -> None:
        search = self.search = Query.parse(text)

        async def read() -> None:
            listing = await self._queries.listing.read(search.run)
            self._list(search, listing, select if search.text else self._runs.selected)
            self._inspector.open(self._runs.selected, search)
            self._focus(self._runs)

        self._runs.label("runs · searching…")
        in_background(self._owner, "listing", read)

    def go_to(self, key: int, call: CallRecord) -> None:
        async def go() -> None:
            for search in (self.search, Query(), Query.parse("all:yes")):  # the first that lists it
                if key in (listing := await self._queries.listing.read(search.run)).keys:
                    break
            self.search = search
            self._list(search, listing, key)
            self._runs.move_to(self._runs.cursor)
            self._inspector.open_at(key, search, call)
            self._focus(self._inspector.tree)

        in_background(self._owner, "listing", go)

    async def _list_first(self, first: int | None) -> None:
        """List the newest runs first, so that start-up is quick on a large store."""
        search, listing = self.search, Listing([], {})
        with suppress(CapybaraError):  # `follow` says why
            listing = await self._queries.listing.read(
                lambda reader: search.run(reader, None if first else _FIRST_RUNS)
            )
        self._list(search, listing, first)
        if listing.keys:  # With none there may be no store yet.
            self._inspector.open(self._runs.selected, search)

    def _list(self, search: Query, listing: Listing, keep: int | None) -> None:
        self._runs.take(search, listing, keep)
        self.others = listing.others
        self._listed(not (listing.keys or search.text))

    async def follow(self, status: Status, first: int | None) -> None:
        """Poll the store until cancelled, less often when refreshes are slow."""
        await self._list_first(first)
        last_error = ""
        while True:
            began = time.monotonic()
            store_is_due = status.state != "starting"  # now, as the pipeline may become ready while this look fails
            try:
                await self.refresh_from_store()
                last_error = ""
            except CapybaraError as error:
                if store_is_due and last_error != (last_error := str(error)):
                    self._owner.post_message(StatusMessage("warning", last_error))
            await asyncio.sleep(max(_POLL_SECONDS, min(_BACKOFF * (time.monotonic() - began), _MAX_POLL_SECONDS)))

    async def refresh_from_store(self) -> None:
        """Update the list and the open run if the store has changed."""
        search, version = self.search, await self._queries.listing.read(LiveReader.version)
        if version != self._version:
            listing = await self._queries.listing.read(search.run)
            if search is self.search:
                self._list(search, listing, self._runs.selected)
                await self._inspector.refresh_from_store()
                self._version = version

    async def next_with_a_finding(self, toward: int) -> None:
        wanted = replace(self.search.wanted, finding="any")
        flagged = set(await self._queries.rows.read(lambda reader: reader.run_keys(wanted)))
        keys, start = self._runs.items, self._runs.cursor
        onward = ((start + toward * step) % len(keys) for step in range(1, len(keys) + 1))
        if (index := next((each for each in onward if keys[each] in flagged), None)) is None:
            self._owner.post_message(StatusMessage("reply", "No listed run has a finding."))
        else:
            self._inspector.kind = ""
            self._inspector.open(keys[index], self.search, toward)
            self._runs.move_to(index)
