"""Durable first-in, first-out queues: one LMDB file, with a lane for each data type."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.batching import count_wire
from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.sending.dead_letter import DeadLetter, DeadLetterQueue, QueueUsage, discard
from capybara_collector.pipeline.sending.records import HEADER, QueueTable, header_of, open_queue_file
from capybara_collector.pipeline.storage.checksums import DamagedError, Frames
from capybara_collector.pipeline.storage.damage import damaged_name
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.pipeline.storage.private_files import sync, write_whole
from capybara_collector.pipeline.storage.transaction import Transaction

T = TypeVar("T")

# From a request as protobuf to what is to be kept in its place, or None or b"" to delete it. It may see one twice.
Edit = Callable[[DataType, bytes], Awaitable[bytes | None]]

_MAX_TAKEN = 1000
_RESEND_POLL_SECONDS = 1.0
_REWRITTEN_AT_ONCE = 4 * 2**20

log = logging.getLogger("capybara.queue")


class Entry(NamedTuple):
    """A batch that was taken."""

    key: bytes | Path  # the file of one that was put back
    payload: bytes


class QueueFullError(RetryableError):
    """The lane, or its room for what is set aside, is used up."""


@dataclass
class _Put:
    """A batch on its way to disk."""

    lane: QueueTable
    payload: bytes
    items: int
    fits: Callable[[QueueUsage], bool]
    refusal: str = ""


class DurableQueue:
    """An entry stays on disk until it is removed. Each is taken once, and again after a restart or a rewrite.

    Beside each lane is a shelf for what was set aside. While that takes `aside_limit` bytes, the lane takes no more.
    """

    def __init__(self, folder: Path, lanes: Iterable[str], aside_limit: int) -> None:
        lanes = list(lanes)
        self.folder = folder
        self._disk = open_queue_file(folder)
        self._lanes = {lane: QueueTable(self._disk, lane) for lane in lanes}
        self._shelves = {lane: DeadLetterQueue(folder, lane, aside_limit) for lane in lanes}
        self._next_taken = dict.fromkeys(lanes, b"\0")
        self._arrived = {lane: asyncio.Event() for lane in lanes}
        self._removed: list[tuple[str, bytes]] = []  # and not yet deleted from disk
        self._ended = False
        self._frames = Frames()
        self._repairs = self._last_number = 0
        with self._disk.reading() as txn:
            self._number_from(txn)
        self._group_commit: GroupCommitWriter[_Put | None] = GroupCommitWriter("queue", self._write)

    async def put(self, lane: str, payload: bytes, items: int, fits: Callable[[QueueUsage], bool]) -> None:
        """Return once the entry is synced to disk. An empty lane takes it even if it does not `fit`."""
        await self._group_commit.commit(put := _Put(self._lanes[lane], payload, items, fits))
        if put.refusal:
            raise QueueFullError(put.refusal)
        self._arrived[lane].set()

    async def set_aside(self, lane: str, payload: bytes, items: int) -> None:
        def add() -> None:
            self._disk.restore()
            self._shelves[lane].add(self._frames.pack(payload), items, len(payload))

        await self._call("set a batch aside", add)

    async def take(self, lane: str, size: int) -> list[Entry]:
        """The oldest entries not yet taken: up to `size` bytes, but at least one. Waits, unless `end` was called."""
        arrived = self._arrived[lane]
        while True:
            arrived.clear()
            ended, entries = self._ended, []
            with suppress(RetryableError):  # puts report it
                entries = await self._call("read", lambda: self._read_returned(lane, size) or self._read(lane, size))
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
            await self._group_commit.commit(None)

    async def usage(self, lane: str, aside: bool = False) -> QueueUsage:
        def read() -> QueueUsage:
            if aside:
                return self._shelves[lane].usage
            self._follow_repairs()
            with self._disk.reading() as txn:
                return self._lanes[lane].usage(txn)

        return await self._group_commit.call(read)

    async def rewrite(self, edit: Edit) -> None:
        """Edit every batch that is queued, set aside or put back. The old bytes stay in the file until `compact`.

        Nothing may be taken meanwhile, and what was taken is taken again. Raises RetryableError.
        """
        try:
            await self._edit_all(edit)
        finally:
            await self._group_commit.call(self._rewind)

    async def scan(self, visit: Callable[[DataType, bytes], Awaitable[object]]) -> None:
        """Show `visit` every batch that `rewrite` would. Sending goes on meanwhile."""

        async def keep(data_type: DataType, wire: bytes) -> bytes:
            await visit(data_type, wire)
            return wire

        await self._edit_all(keep)

    async def compact(self) -> None:
        """Leave no byte on disk of what was sent, deleted or rewritten. Raises RetryableError."""
        await self._group_commit.commit(None)
        await self._group_commit.call(self._disk.compact)

    def end(self) -> None:
        """Nothing more will be put."""
        self._ended = True
        for arrived in self._arrived.values():
            arrived.set()

    async def close(self) -> None:
        await self._group_commit.close(self._disk.close)

    async def _call(self, action: str, work: Callable[[], T]) -> T:
        try:
            return await self._group_commit.call(work)
        except OSError as error:
            raise RetryableError(f"cannot {action} in {self.folder}: {error.strerror}") from None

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
            if (repairs := self._disk.repairs) != self._repairs:
                self._number_from(txn)
                for name, each in self._lanes.items():
                    each.recount(txn)
                    self._next_taken[name] = b"\0"
            for lane, key in removed:
                self._lanes[lane].delete(txn, key)
            for put in puts:
                put.refusal = self._refusal(txn, put)
                if not put.refusal:
                    self._last_number += 1
                    frame = self._frames.pack(put.payload)
                    put.lane.put(txn, self._last_number.to_bytes(8), put.items, len(put.payload), frame, is_last=True)
        self._repairs = repairs
        del self._removed[: len(removed)]

    def _refusal(self, txn: Transaction, put: _Put) -> str:
        name = put.lane.name
        if (shelf := self._shelves[name]).is_full:
            return (
                f"the {name} that the upstream refused have reached max_set_aside_mib. "
                f"Mend the cause and run `capybara resend`, or delete {shelf.folder}"
            )
        return (
            f"the queue for {name} is full" if (usage := put.lane.usage(txn)).requests and not put.fits(usage) else ""
        )

    def _number_from(self, txn: Transaction) -> None:
        self._last_number = max(self._last_number, *(lane.last_number(txn) for lane in self._lanes.values()))

    def _follow_repairs(self) -> None:
        if self._disk.repairs != self._repairs:
            self._transact([])

    def _rewind(self) -> None:
        for lane, shelf in self._shelves.items():
            self._next_taken[lane] = b"\0"
            shelf.reset()

    def _unpack(self, lane: str, frame: bytes) -> bytes:
        return self._frames.unpack(frame, lambda wire: count_wire(DataType(lane), wire))

    def _read_returned(self, lane: str, room: int) -> list[Entry]:
        entries = []
        for parcel in self._shelves[lane].take_returned(room):
            try:
                if (payload := self._read_file(lane, parcel)) is not None:
                    entries.append(Entry(parcel.path, payload))
            except OSError as error:
                log.warning("cannot resend %s: %s", parcel.path, error.strerror)
        return entries

    def _read_file(self, lane: str, parcel: DeadLetter) -> bytes | None:
        try:
            return self._unpack(lane, parcel.path.read_bytes())
        except DamagedError:
            kept = parcel.path.rename(damaged_name(self.folder / parcel.path.name))
            discard(parcel.path)
            log.warning("%s is damaged, and cannot be sent; it is now %s", parcel.path, kept)
            return None

    def _read(self, lane: str, room: int) -> list[Entry]:
        self._follow_repairs()
        entries, self._next_taken[lane] = self._read_from(lane, self._next_taken[lane], room)
        return entries

    def _read_from(self, lane: str, start: bytes, room: int) -> tuple[list[Entry], bytes]:
        """The next entries, and where to go on. Damaged ones are moved to files of their own."""
        entries: list[Entry] = []
        sent = {key for name, key in self._removed if name == lane}
        with self._disk.reading(buffers=True) as txn:
            cursor = txn.cursor(self._lanes[lane].db)
            for view, value in cursor if cursor.set_range(start) else ():
                room -= header_of(value)[1]
                if len(entries) == _MAX_TAKEN or (entries and room < 0):
                    break
                start = (key := bytes(view)) + b"\0"
                try:
                    if key not in sent:
                        entries.append(Entry(key, self._unpack(lane, value[HEADER.size :])))
                except DamagedError:
                    write_whole(kept := damaged_name(self.folder / lane), bytes(value))
                    log.warning("%s held a damaged batch, which is set aside as %s", self._disk.path, kept.name)
                    self._removed.append((lane, key))
        if not entries and self._removed:
            self._transact([])
        return entries, start

    async def _edit_all(self, edit: Edit) -> None:
        for lane in self._lanes:
            await self._rewrite_rows(lane, partial(edit, DataType(lane)))
            await self._rewrite_files(lane, partial(edit, DataType(lane)))

    async def _rewrite_rows(self, lane: str, edit: Callable[[bytes], Awaitable[bytes | None]]) -> None:
        def save(edited: dict[bytes, bytes | None]) -> None:
            with self._disk.writing() as txn:
                for key, payload in edited.items():
                    self._lanes[lane].delete(txn, key)
                    if payload:
                        items, frame = count_wire(DataType(lane), payload), self._frames.pack(payload)
                        self._lanes[lane].put(txn, key, items, len(payload), frame, is_last=False)

        await self._group_commit.commit(None)  # after the puts that are under way
        start, end = b"\0", (self._last_number + 1).to_bytes(8)
        while start < end:
            entries, start = await self._call("read", partial(self._read_from, lane, start, _REWRITTEN_AT_ONCE))
            if not entries:
                return
            edited = {key: new for key, old in entries if isinstance(key, bytes) and (new := await edit(old)) != old}
            if edited:
                await self._group_commit.call(partial(save, edited))

    async def _rewrite_files(self, lane: str, edit: Callable[[bytes], Awaitable[bytes | None]]) -> None:
        def save(parcel: DeadLetter, payload: bytes | None) -> None:
            if not payload:
                parcel.path.unlink()
                sync(parcel.path.parent)
            else:
                shelf.replace(parcel, self._frames.pack(payload), count_wire(DataType(lane), payload), len(payload))

        shelf, done = self._shelves[lane], set[int]()
        while left := [each for each in await self._call("read", shelf.everything) if each.time not in done]:
            for parcel in left:
                try:
                    old = await self._group_commit.call(partial(self._read_file, lane, parcel))
                    if old is not None and (new := await edit(old)) != old:
                        await self._group_commit.call(partial(save, parcel, new))
                except OSError as error:
                    if isinstance(error, FileNotFoundError) and not parcel.path.exists():
                        continue  # `resend` has moved it, and the next round finds it
                    raise RetryableError(f"cannot rewrite {parcel.path}: {error.strerror}") from None
                done.add(parcel.time)
