"""Reads spans back from the pipeline's own store, so that `html` and `sarif` need not store every run again."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database
from capybara_collector.store.queries.live import LiveStore
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.write.batch import WriteBatch

_SPANS_AT_ONCE = 500
# A run is shared if every span that the store got for it also reached the exporter, and so was redacted alike.
_IS_SHARED = "received = COALESCE((SELECT received FROM shared_runs WHERE run = runs.id AND reader = '{}'), 0)"
_VERSIONS = "SELECT span, event, digest FROM spans JOIN runs ON id = run WHERE trace = ?"


class SharedStore:
    """A store that is given the same batches as a rendering exporter. For use from one thread.

    A run that anything else has added spans to, such as `import` or another configuration, is never read from it:
    those spans may hold what this pipeline's `redact` or `filter` removes.
    """

    def __init__(self, location: Location, reader: str) -> None:
        """`reader` is the exporter's id in the table `shared_runs`."""
        self._store = LiveStore(location)
        self._is_shared = _IS_SHARED.format(reader)
        self._copied: dict[str, int] = {}  # each run's `received` when it was last copied
        self._version: object = None

    def unshared(self, traces: Sequence[str]) -> set[str]:
        """Those of these runs that cannot be read back later. That is all of them while the store is unreadable."""
        query = f"SELECT trace FROM runs WHERE trace IN {{rows}} AND NOT {self._is_shared}"
        with suppress(CapybaraError), self._store.view() as store:
            return {trace for (trace,) in store.db.select(query, traces)}
        return set(traces)

    def has_changed(self) -> bool:
        """Whether the store may have been written since the last call of `grown`."""
        with suppress(CapybaraError), self._store.view() as store:
            return store.db.data_version() != self._version
        return False

    def grown(self, traces: Sequence[str]) -> list[str]:
        """Those of these runs that are shared, and have got spans since they were last copied."""
        query = f"SELECT trace, received FROM runs WHERE trace IN {{rows}} AND {self._is_shared}"
        with self._store.view() as store:
            self._version, sizes = store.db.data_version(), dict(store.db.select(query, traces))
        self._copied = {trace: size for trace, size in sizes.items() if self._copied.get(trace) == size}
        return [trace for trace in sizes if trace not in self._copied]

    def missing_from(self, private: Database, trace: str) -> Iterator[WriteBatch]:
        """The run's spans and log events that the private store lacks."""
        query = f"SELECT id, own_id, source, received FROM runs WHERE trace = ? AND {self._is_shared}"
        with self._store.view() as store:
            for key, own_id, source, received in store.db.execute(query, [trace]):
                missing = set(store.db.execute(_VERSIONS, [trace])).difference(private.execute(_VERSIONS, [trace]))
                spans = sorted({span for span, _, _ in missing})
                for start in range(0, len(spans), _SPANS_AT_ONCE):
                    views = StoredRun(store.db, key, []).as_written(spans[start : start + _SPANS_AT_ONCE], own_id)
                    yield WriteBatch.of(source, views)
                self._copied[trace] = received

    def close(self) -> None:
        self._store.close()
