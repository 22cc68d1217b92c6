"""What an upstream refused for good, a file for each batch, so that `resend` can work beside a running pipeline.

In a queue's folder, `LANE.aside` holds them. Renaming that to `LANE.resend-TIME` hands them back to the queue.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..storage.private import sync

_ASIDE = ".aside"
_RESEND = ".resend-"
_BLOCK = 4096


class Parcel(NamedTuple):
    """One batch. Its file's name holds the rest."""

    path: Path
    time: int
    items: int
    bytes: int  # before compression
    disk: int


def parcels(folder: Path) -> list[Parcel]:
    """Oldest first."""
    found = []
    for path in sorted(folder.glob("*-*-*.zst")):
        with suppress(FileNotFoundError, ValueError):
            when, items, size = map(int, path.stem.split("-"))
            found.append(Parcel(path, when, items, size, _on_disk(path.stat().st_size)))
    return found


def aside_folders(state_dir: Path) -> list[Path]:
    """Each is named for its lane, in the folder of its component."""
    return sorted(state_dir.glob(f"*/*{_ASIDE}"))


def put_back(folder: Path) -> list[Parcel]:
    """Hand one of `aside_folders` back to its queue, and return what it held."""
    held = parcels(folder)
    folder.rename(folder.with_suffix(f"{_RESEND}{time.time_ns()}"))
    sync(folder.parent)
    return held


class Shelf:
    """One lane's side of it. Its methods block, and raise OSError."""

    def __init__(self, folder: Path, lane: str, limit: int) -> None:
        self._folder, self._lane, self._limit = folder / f"{lane}{_ASIDE}", lane, limit
        self._held = deque(parcels(self._folder))
        self.totals = (0, 0, 0)  # of the items, bytes and disk held
        for parcel in self._held:
            self._count(parcel, 1)
        self._returned: deque[Parcel] = deque()
        self._seen: set[Path] = set()

    @property
    def held(self) -> deque[Parcel]:
        if self._held and not self._folder.exists():
            self._held, self.totals = deque(), (0, 0, 0)
        return self._held

    def add(self, packed: bytes, items: int, size: int) -> int:
        """Keep a batch, and return the number of older items that it pushed out."""
        held, now = self.held, time.time_ns()
        if not held:
            self._folder.mkdir(0o700, exist_ok=True)
            sync(self._folder.parent)
        draft, path = self._folder.with_suffix(".draft"), self._folder / f"{now:020}-{items}-{size}.zst"
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(packed)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(path)
        sync(self._folder)
        held.append(Parcel(path, now, items, size, _on_disk(len(packed))))
        self._count(held[-1], 1)
        dropped = 0
        while self.totals[-1] > self._limit and len(held) > 1:
            oldest = held.popleft()
            oldest.path.unlink(missing_ok=True)
            self._count(oldest, -1)
            dropped += oldest.items
        return dropped

    def take_returned(self, room: int) -> Iterator[Parcel]:
        """What was put back and not yet taken: up to `room` bytes, but at least one."""
        if not self._returned:
            for folder in sorted({*self._folder.parent.glob(f"{self._lane}{_RESEND}*")} - self._seen):
                self._seen.add(folder)
                self._returned += parcels(folder)
                _remove_if_empty(folder)
        while self._returned:
            yield (parcel := self._returned.popleft())
            room -= parcel.bytes
            if self._returned and self._returned[0].bytes > room:
                break

    def _count(self, parcel: Parcel, sign: int) -> None:
        items, size, disk = self.totals
        self.totals = items + sign * parcel.items, size + sign * parcel.bytes, disk + sign * parcel.disk


def discard(path: Path) -> None:
    """A parcel that was put back has been dealt with."""
    path.unlink(missing_ok=True)
    _remove_if_empty(path.parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK
