"""An exporter's own store. It holds what reached that exporter, so nothing that `redact` removed."""

from collections.abc import Iterator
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

_READER_PATIENCE = 5.0
_FLAGGED = "SELECT trace FROM runs WHERE id IN (SELECT run FROM findings)"
_TRIMMED_FROM = 2**30
_TRIMMED_TO = _TRIMMED_FROM * 3 // 4


class PrivateStore:
    """For one thread."""

    def __init__(self, owner: str) -> None:
        self._name = f"the {owner} exporter's store"
        self._writer: Writer | None = None
        self._trimming: Iterator[None] | None = None
        self.shared: SharedStore | None = None

    def open(self, path: Path) -> None:
        self._path = path
        try:
            self._writer = Writer(open_database(path, write=True))
        except StoreError as error:
            raise CapybaraError(f"cannot open {self._name} {path}: {error}") from error

    def write(self, deliveries: list[WriteBatch]) -> None:
        with self._writing() as writer:
            writer.write(deliveries)

    def share(self, location: Location) -> str:
        """Read spans back from that store from now on. Returns the id under which its writer must count them."""
        with self._writing() as writer:
            reader = writer.db.store_id()
        self.shared = SharedStore(location, reader)
        return reader

    def copy_shared(self) -> Iterator[bool]:
        """Copy in the spans of the runs that have findings here. Yields True after each run."""
        if not (shared := self.shared):
            return
        with self._writing() as writer:
            traces = [trace for (trace,) in writer.db.execute(_FLAGGED)]
        for trace in shared.grown(traces):
            with self._writing() as writer:
                for batch in shared.missing_from(writer.db, trace):
                    writer.write([batch])
            yield True

    def summarise(self, everything: bool) -> bool:
        """Do a little. True if there is more."""
        with self._writing() as writer:
            return writer.refresh(everything)

    def trim(self) -> bool:
        """Delete a few of the oldest runs, if it has grown too large. True if there is more."""
        with self._writing() as writer:
            steps, self._trimming = self._trimming, None
            if not steps and writer.db.bytes_used() > _TRIMMED_FROM:
                steps = Pruner(writer, is_followed=False).prune(0, _TRIMMED_TO)
            for _ in steps or ():
                self._trimming = steps
                return True
            return False

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        with self._writing() as writer:
            yield from find_runs(writer.db, wanted)

    def erase(self, erasure: Erasure) -> None:
        with self._writing() as writer:
            pruner = Pruner(writer, is_followed=False)
            for _ in chain(pruner.delete(sorted(erasure.traces)), pruner.prune(0, None)):
                pass
            if not writer.db.empty_log(_READER_PATIENCE):
                raise StoreError("another program is reading it")

    def close(self) -> None:
        if self.shared:
            self.shared.close()
        if self._writer:
            self._writer.db.close()
            self._writer = self._trimming = None

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        try:
            if self._writer and self._writer.db.is_replaced():
                self.close()
            self._writer = self._writer or Writer(open_database(self._path, write=True))
            yield self._writer
        except (StoreError, OSError) as error:
            raise RetryableError(f"cannot write to {self._name}: {error}", retry_after=1) from error
