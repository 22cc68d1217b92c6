"""Runs the page's aggregate queries one at a time, so that they share the columns that they read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.queries.live import LiveStore
from capybara_collector.store.reader import Reader


class AggregateReader:
    """Opens snapshots that keep their rollups in memory until the store changes. Use it from one thread."""

    def __init__(self, location: Location) -> None:
        self._live = LiveStore(location)
        self._version: object = None
        self._columns: dict[tuple[str, ...], Any] = {}

    @contextmanager
    def view(self) -> Iterator[Reader]:
        try:
            with self._live.view() as store:
                if (version := store.version()) != self._version:
                    self._version, self._columns = version, {}
                store.kept_columns = self._columns
                yield store
        except CapybaraError:
            self.close()  # so that the next query connects again
            raise
        if not store.db.has_all_tables:
            self.close()  # only a new connection would see its upgrade

    def close(self) -> None:
        self._live.close()
        self._version, self._columns = None, {}
