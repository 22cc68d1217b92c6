"""The layout of a sending queue's LMDB file: a table for each data type, and one for their totals."""

import struct
from pathlib import Path

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.sending.dead_letter import QueueUsage
from capybara_collector.pipeline.storage.lmdb_environment import LmdbEnvironment, bytes_used
from capybara_collector.pipeline.storage.transaction import Transaction

# A row is this header, a zstd frame and, from version 2 of the state folder, its data type's name (for salvage).
HEADER = struct.Struct(">QQ")  # items, and bytes before compression

_LARGEST = 2**31  # protobuf's limit


class QueueTable:
    """One data type's queued batches, in order. Their totals are updated in the same transaction."""

    def __init__(self, lmdb: LmdbEnvironment, name: str) -> None:
        self.name = name
        self._name = name.encode()
        self._totals = lmdb.table("totals")
        self.db = lmdb.table(name)

    def usage(self, txn: Transaction) -> QueueUsage:
        return QueueUsage(txn.stat(self.db)["entries"], *self._read_totals(txn), bytes_used(txn, [self.db]))

    def put(self, txn: Transaction, key: bytes, items: int, size: int, frame: bytes, is_last: bool) -> None:
        txn.put(key, b"".join([HEADER.pack(items, size), frame, self._name]), append=is_last, db=self.db)
        self._add_to_totals(txn, items, size)

    def delete(self, txn: Transaction, key: bytes) -> None:
        if (value := txn.get(key, db=self.db)) is not None:
            items, size = header_of(value)
            txn.delete(key, db=self.db)
            self._add_to_totals(txn, -items, -size)

    def last_number(self, txn: Transaction) -> int:
        cursor = txn.cursor(self.db)
        return int.from_bytes(bytes(cursor.key()[:8]).ljust(8, b"\0")) if cursor.last() else 0

    def recount(self, txn: Transaction) -> None:
        headers = [header_of(value) for _, value in txn.cursor(self.db)]
        txn.delete(self._name, db=self._totals)
        self._add_to_totals(txn, sum(items for items, _ in headers), sum(size for _, size in headers))

    def _read_totals(self, txn: Transaction) -> tuple[int, int]:
        value = txn.get(self._name, b"", self._totals)
        return HEADER.unpack(value) if len(value) == HEADER.size else (0, 0)

    def _add_to_totals(self, txn: Transaction, items: int, size: int) -> None:
        """Adjust the totals. If damage has made them wrong, they are reset when the table is next empty."""
        totals = [
            min(max(old + more, 0), 2**63) for old, more in zip(self._read_totals(txn), (items, size), strict=True)
        ]
        txn.put(self._name, HEADER.pack(*totals) if txn.stat(self.db)["entries"] else b"", db=self._totals)


def header_of(value: bytes) -> tuple[int, int]:
    """Return a row's item count and uncompressed size, bounded in case the row is damaged."""
    items, size = HEADER.unpack_from(value) if len(value) >= HEADER.size else (0, 0)
    return min(items, _LARGEST), min(size, _LARGEST)


def open_queue_file(folder: Path) -> LmdbEnvironment:
    return LmdbEnvironment(folder, "the queue", _data_type_of)


def _data_type_of(value: bytes) -> str | None:
    return next(
        (data_type for data_type in DataType if len(value) > HEADER.size and value.endswith(data_type.encode())), None
    )
