"""All that an exporter does to its store. It runs in a process of its own, so it imports nothing heavy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec

from ..pipeline.errors import CapybaraError
from ..pipeline.model import Finding
from ..pipeline.storage.location import Location
from .database import StoreError
from .delivery import Delivery
from .held import held
from .opening import explained, open_database
from .sweeper import Limits, Sweeper
from .writer import Writer

if TYPE_CHECKING:
    from ..pipeline.view import View

_WORTH_A_TRANSACTION = 2**17  # bytes of deliveries

_decode = msgspec.msgpack.Decoder(Delivery).decode


class Keeper:
    """Its methods raise CapybaraError while the store fails, and open it if it is not open."""

    def __init__(self, location: Location, limits: Limits, most_bytes: int | None) -> None:
        self._location, self._limits, self._most_bytes = location, limits, most_bytes
        self._writer: Writer | None = None
        self._store_id = ""
        self._lately_written = 0

    def open(self) -> str:
        """Returns the store's id."""
        with explained("open", self._location):
            self._opened()
        return self._store_id

    def write(self, deliveries: Sequence[bytes], key_mark: int) -> str:
        """Each is in MessagePack. Returns the store's id, which changes if it was deleted or replaced."""
        if self._writer and self._writer.db.is_replaced():
            self.close()
        with self._using() as writer:
            if self._most_bytes and writer.db.bytes_used() >= self._most_bytes:
                raise CapybaraError(
                    "it has reached max_disk_mib. Run `capybara prune`, set retention, or raise the limit"
                )
            writer.write([*map(_decode, deliveries)], key_mark)
        self._lately_written += sum(map(len, deliveries))
        return self._store_id

    def recall(self, traces: Sequence[str]) -> dict[str, tuple[int, list[Finding]]]:
        with self._using() as writer:
            return held(writer.db, traces)

    def reread(self, trace: str) -> list[View]:
        from .revisit import views_of  # which brings protobuf

        with self._using() as writer:
            return views_of(writer.db, trace)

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
        if self._writer:
            self._writer.db.close()
            self._writer = None

    @contextmanager
    def _using(self) -> Iterator[Writer]:
        try:
            yield self._opened()
        except (StoreError, OSError) as error:
            raise CapybaraError(str(error)) from error

    def _opened(self) -> Writer:
        if self._writer is None:
            db = open_database(self._location, write=True)
            self._store_id = db.store_id()
            self._writer = Writer(db)
            self._sweeper = Sweeper(self._writer, self._limits)
        return self._writer
