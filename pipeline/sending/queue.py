"""Durable first-in, first-out queues: one LMDB file, with a lane for each data type."""

import asyncio
import itertools
import logging
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import zstandard

from ..errors import RetryableError
from ..storage.committer import Committer
from ..storage.disk import Disk, bytes_used
from .aside import Shelf, discard

_HEADER = struct.Struct(">QQ")  # items, and bytes before compression
_MAX_TAKEN = 1000
_RESEND_POLL_SECONDS = 1.0

log = logging.getLogger("capybara.queue")


class Entry(NamedTuple):
    key: bytes | Path  # the file of one that was put back
    payload: bytes


class Usage(NamedTuple):
    requests: int = 0
    items: int = 0
    bytes: int = 0  # before compression
    disk: int = 0


class QueueFullError(RetryableError):
    pass


@dataclass
class _Put:
    table: "_Table"
    payload: bytes
    items: int
    fits: Callable[[Any], bool]
    stored: bool = False


class _Table:
    """Entries in order, with their totals kept in the same transaction."""

    def __init__(self, disk: Disk, name: str) -> None:
        self._name = name.encode()
        self._totals = disk.table("totals")
        self.db = disk.table(name)

    def usage(self, txn: Any) -> Usage:
        return Usage(txn.stat(self.db)["entries"], *self._counts(txn), bytes_used(txn, [self.db]))

    def add(self, txn: Any, key: bytes, value: bytes) -> None:
        txn.put(key, value, append=True, db=self.db)
        self._count(txn, value, 1)

    def delete(self, txn: Any, key: bytes) -> None:
        if (value := txn.get(key, db=self.db)) is not None:
            self._count(txn, value, -1)
            txn.delete(key, db=self.db)

    def last_key(self, txn: Any) -> int:
        cursor = txn.cursor(self.db)
        return int.from_bytes(cursor.key()) if cursor.last() else 0

    def _counts(self, txn: Any) -> tuple[int, int]:
        return _HEADER.unpack(txn.get(self._name, bytes(_HEADER.size), db=self._totals))

    def _count(self, txn: Any, value: bytes, sign: int) -> None:
        (items, size), (more_items, more_size) = self._counts(txn), _HEADER.unpack_from(value)
        txn.put(self._name, _HEADER.pack(items + sign * more_items, size + sign * more_size), db=self._totals)


class DurableQueue:
    """An entry stays on disk until it is removed. Each is taken once, and again after a restart.

    Beside each lane is a shelf for what was set aside. Past `aside_limit` bytes on disk, its oldest entries go.
    """

    def __init__(self, folder: Path, lanes: Iterable[str], aside_limit: int) -> None:
        lanes = list(lanes)
        self._disk = Disk(folder, "the queue")
        self._lanes = {lane: _Table(self._disk, lane) for lane in lanes}
        self._shelves = {lane: Shelf(folder, lane, aside_limit) for lane in lanes}
        with self._disk.reading() as txn:
            last = max(table.last_key(txn) for table in self._lanes.values())
        self._keys = itertools.count(last + 1)
        self._next_taken = dict.fromkeys(lanes, bytes(8))
        self._arrived = {lane: asyncio.Event() for lane in lanes}
        self._removed: list[tuple[str, bytes]] = []  # and not yet deleted from disk
        self._ended = False
        self._compress = zstandard.ZstdCompressor(1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress
        self._committer: Committer[_Put | None] = Committer("queue", self._write)

    async def put(self, lane: str, payload: bytes, items: int, fits: Callable[[Usage], bool]) -> None:
        """Return once the entry is synced to disk. An empty lane takes it even if it does not `fit`."""
        table = self._lanes[lane]
        put = _Put(table, payload, items, lambda txn: not (usage := table.usage(txn)).requests or fits(usage))
        await self._committer.commit(put)
        if not put.stored:
            raise QueueFullError(f"the queue for {lane} is full")
        self._arrived[lane].set()

    async def set_aside(self, lane: str, payload: bytes, items: int) -> None:
        shelf = self._shelves[lane]
        try:
            dropped = await self._committer.call(lambda: shelf.add(self._compress(payload), items, len(payload)))
        except OSError as error:
            raise RetryableError(f"cannot set a batch aside: {error.strerror}") from None
        if dropped:
            log.warning("dropped the oldest %d items of the %s set aside: past max_set_aside_mib", dropped, lane)

    async def take(self, lane: str, size: int) -> list[Entry]:
        """The oldest entries not yet taken: up to `size` bytes, but at least one. Waits, unless `end` was called."""
        arrived = self._arrived[lane]
        while True:
            arrived.clear()
            ended = self._ended
            entries = await self._committer.call(lambda: self._read_returned(lane, size) or self._read(lane, size))
            if entries or ended:
                return entries
            with suppress(TimeoutError):
                async with asyncio.timeout(_RESEND_POLL_SECONDS):
                    await arrived.wait()

    async def remove(self, lane: str, entries: Iterable[Entry]) -> None:
        """If the disk is too full even to delete them, they go with the next write that works."""
        for key, _ in entries:
            if isinstance(key, Path):
                discard(key)
            else:
                self._removed.append((lane, key))
        with suppress(RetryableError):
            await self._committer.commit(None)

    async def usage(self, lane: str, aside: bool = False) -> Usage:
        def read() -> Usage:
            if aside:
                return Usage(len(self._shelves[lane].held), *self._shelves[lane].totals)
            with self._disk.reading() as txn:
                return self._lanes[lane].usage(txn)

        return await self._committer.call(read)

    def end(self) -> None:
        """Nothing more will be put."""
        self._ended = True
        for arrived in self._arrived.values():
            arrived.set()

    async def close(self) -> None:
        await self._committer.close(self._disk.close)

    def _write(self, group: list[_Put | None]) -> None:
        try:
            self._transact([put for put in group if put])
        except RetryableError:
            with suppress(RetryableError):
                self._transact([])  # deleting alone may still work, and frees pages for the next try
            raise

    def _transact(self, puts: list[_Put]) -> None:
        removed = self._removed[:]
        with self._disk.writing(buffers=True) as txn:
            for lane, key in removed:
                self._lanes[lane].delete(txn, key)
            for put in puts:
                if put.fits(txn):
                    value = _HEADER.pack(put.items, len(put.payload)) + self._compress(put.payload)
                    put.table.add(txn, next(self._keys).to_bytes(8), value)
                    put.stored = True
        del self._removed[: len(removed)]

    def _read_returned(self, lane: str, room: int) -> list[Entry]:
        entries = []
        for parcel in self._shelves[lane].take_returned(room):
            try:
                entries.append(Entry(parcel.path, self._decompress(parcel.path.read_bytes())))
            except (OSError, zstandard.ZstdError) as error:
                log.warning("cannot resend %s: %s", parcel.path, error)
        return entries

    def _read(self, lane: str, room: int) -> list[Entry]:
        entries: list[Entry] = []
        with self._disk.reading(buffers=True) as txn:
            cursor = txn.cursor(self._lanes[lane].db)
            found = cursor.set_range(self._next_taken[lane])
            for key, value in itertools.islice(cursor, _MAX_TAKEN) if found else ():
                room -= _HEADER.unpack_from(value)[1]
                if entries and room < 0:
                    break
                entries.append(Entry(bytes(key), self._decompress(value[_HEADER.size :])))
                self._next_taken[lane] = bytes(key) + b"\0"
        return entries
