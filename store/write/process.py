"""All that an exporter does to its store. It runs in a process of its own, so it imports nothing heavy."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import StoreError
from capybara_collector.store.opening import decoding, explained, open_database
from capybara_collector.store.retention.sweeper import Limits, Sweeper
from capybara_collector.store.write.batch import WriteBatch
from capybara_collector.store.write.restore_check import RestoredError, WriteCounter
from capybara_collector.store.write.writer import Writer

T = TypeVar("T")

_WORTH_A_TRANSACTION = 2**17  # bytes of deliveries
_QUIET_SECONDS = 0.75
_COPY_SECONDS = 0.2  # for a copy to get under way: a missing or empty file would be made a new store

_decode = msgspec.msgpack.Decoder(WriteBatch).decode


class StoreIdentity(NamedTuple):
    """Changes when the store may lack what was written to it."""

    store_id: str
    generation: str  # see `WriteCounter`


class WriterProcess:
    """Its methods raise CapybaraError while the store fails. They open it if it is not open, or was replaced."""

    def __init__(self, location: Location, limits: Limits, most_bytes: int | None, receipt: Path | None) -> None:
        self._location, self._limits, self._most_bytes = location, limits, most_bytes
        self._receipt = WriteCounter(receipt)
        self._writer: Writer | None = None
        self._store_id = ""
        self._lately_written = 0
        self._written_at = 0.0

    def open(self) -> StoreIdentity:
        with explained("open", self._location):
            self._opened()
        return self._identity

    def identify(self) -> StoreIdentity:
        """Notices a store that was deleted or restored while nothing is being written."""
        with self._using() as writer:
            try:
                is_same = writer.db.store_id() == self._store_id and not self._receipt.is_ahead_of(writer.db)
            except StoreError:
                is_same = False
            if not is_same:
                self.close()
            self._receipt.reconcile(self._opened().db)
        return self._identity

    def write(self, deliveries: Sequence[bytes], key_mark: int, readers: Sequence[str] = ()) -> StoreIdentity:
        """Each is in MessagePack."""
        with self._using() as writer:
            db = writer.db
            if self._most_bytes and db.bytes_used() >= self._most_bytes:
                raise CapybaraError(
                    "it has reached max_disk_mib. Run `capybara prune`, set retention, or raise the limit"
                )
            with self._receipt.counting(db):
                writer.write([*map(_decode, deliveries)], key_mark, readers)
        self._lately_written += sum(map(len, deliveries))
        self._written_at = time.monotonic()
        return self._identity

    def use(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work(writer, *args)`. It must be a module's function, so that it can be sent to this process."""
        with self._using() as writer:
            return work(writer, *args)

    # Upkeep. Each does a little, and returns whether there is more.

    def catch_up(self) -> bool:
        """For the lull after a write, while the pipeline prepares the next. Then it holds up no sender."""
        if self._lately_written < _WORTH_A_TRANSACTION:
            return False
        with self._using() as writer:
            if writer.db.has_many_unindexed():
                writer.db.index_words()
                return True
        return self.summarise_due()

    def summarise_due(self) -> bool:
        with self._using() as writer:
            if not (more := writer.refresh()):
                self._lately_written = 0
                if time.monotonic() - self._written_at > _QUIET_SECONDS:
                    writer.db.empty_log(0)  # so that the file alone is the whole store
            return more

    def finish(self) -> bool:
        with self._using() as writer:
            if not (more := writer.refresh(everything=True)):
                writer.db.index_words()
            return more

    def sweep(self) -> bool:
        with self._using():
            return self._sweeper.step()

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.db.close()

    @property
    def _identity(self) -> StoreIdentity:
        return StoreIdentity(self._store_id, self._receipt.generation)

    @contextmanager
    def _using(self) -> Iterator[Writer]:
        try:
            with decoding():
                yield self._opened()
        except (StoreError, OSError) as error:
            if isinstance(error, RestoredError):
                self.close()
            raise CapybaraError(str(error)) from error

    def _opened(self) -> Writer:
        if self._writer and self._writer.db.is_replaced():
            self.close()
            time.sleep(_COPY_SECONDS)
        if self._writer is None:
            db = open_database(self._location, write=True)
            try:
                self._store_id = db.store_id()
                self._receipt.reconcile(db)
            except BaseException:
                db.close()
                raise
            self._writer = Writer(db)
            self._sweeper = Sweeper(self._writer, self._limits)
        return self._writer
