"""The SQLite store that an `html` or `sarif` exporter keeps in its state folder, and renders from."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from capybara_collector.exporters.base.shared_store import SharedStore
from capybara_collector.pipeline.erasure.contracts import Erasure, Matches, Wanted
from capybara_collector.pipeline.errors import CapybaraError, RetryableError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import StoreError
from capybara_collector.store.opening import open_database
from capybara_collector.store.queries.by_user import find_runs
from capybara_collector.store.retention.pruner import Pruner
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.writer import Writer

_READER_TIMEOUT = 5.0
_FLAGGED = "SELECT trace FROM runs WHERE id IN (SELECT run FROM findings)"
_TRIMMED_FROM = 2**30
_TRIMMED_TO = _TRIMMED_FROM * 3 // 4


class PrivateStore:
    """Holds only what reached one exporter, so its output never shows what `redact` removed.

    Beside a `SharedStore` it holds only the runs that have findings, and those that cannot be read back from there. Use
    it from one thread.
    """

    def __init__(self, owner: str, on_erased: Callable[[frozenset[str]], None] = lambda _: None) -> None:
        """`on_erased` is called with the trace ids of the runs that have just been erased from it."""
        self._on_erased = on_erased
        self._name = f"the {owner} exporter's store"
        self._writer: Writer | None = None
        self.shared: SharedStore | None = None

    def open(self, path: Path) -> None:
        self._path = path
        try:
            self._writer = Writer(open_database(path, write=True))
        except StoreError as error:
            raise CapybaraError(f"cannot open {self._name} {path}: {error}") from error

    def write(self, batches: list[WriteBatch]) -> None:
        with self._writing() as writer:
            writer.write(batches)

    def share(self, location: Location) -> str:
        """Read spans back from that store from now on. Returns the id under which its writer must count them."""
        with self._writing() as writer:
            reader = writer.db.store_id()
        self.shared = SharedStore(location, reader)
        return reader

    def update(self, everything: bool) -> Iterator[bool]:
        """Copy the flagged runs' spans from the shared store, then summarise stale runs. Yields True between steps."""
        with self._writing() as writer:
            if shared := self.shared:
                for trace in shared.grown([trace for (trace,) in writer.db.execute(_FLAGGED)]):
                    for batch in shared.missing_from(writer.db, trace):
                        writer.write([batch])
                    yield True
            while writer.refresh(everything):
                yield True

    def trim(self) -> Iterator[bool]:
        """Delete the oldest runs if the store has grown too large. Yields True between steps."""
        with self._writing() as writer:
            if writer.db.bytes_used() > _TRIMMED_FROM:
                yield from (True for _ in Pruner(writer, records_deletions=False).prune(0, _TRIMMED_TO))

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        with self._writing() as writer:
            yield from find_runs(writer.db, wanted)

    def erase(self, erasure: Erasure) -> None:
        """Delete the runs, and leave none of their bytes in the file or its write-ahead log."""
        with self._writing() as writer:
            pruner = Pruner(writer, records_deletions=False)
            for _ in chain(pruner.delete(sorted(erasure.traces)), pruner.prune(0, None)):
                pass
            if not writer.db.checkpoint(_READER_TIMEOUT):
                raise StoreError("another program is reading it")
        self._on_erased(erasure.traces)

    def close(self) -> None:
        if self.shared:
            self.shared.close()
        if self._writer:
            self._writer.db.close()
            self._writer = None

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        """The writer, reopened if the file was deleted or replaced. Failures become RetryableError."""
        try:
            if self._writer and self._writer.db.is_replaced():
                self.close()
            self._writer = self._writer or Writer(open_database(self._path, write=True))
            yield self._writer
        except (StoreError, OSError) as error:
            raise RetryableError(f"cannot write to {self._name}: {error}", retry_after=1) from error
