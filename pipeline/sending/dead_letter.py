"""What an upstream refused for good, a file for each batch, so that `resend` can work beside a running pipeline.

In a queue's folder, `LANE.aside` holds them. Renaming that to `LANE.resend-TIME` hands them back to the queue.
"""

import operator
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capybara_collector.pipeline.storage.private_files import sync
from capybara_collector.pipeline.storage.state import status_of

_ASIDE = ".aside"
_RESEND = ".resend-"
_BLOCK = 4096
_RECOUNT_SECONDS = 5.0


class QueueUsage(NamedTuple):
    """How much a lane holds, queued or set aside."""

    requests: int = 0
    items: int = 0
    bytes: int = 0  # before compression
    disk: int = 0


class DeadLetter(NamedTuple):
    """One batch. Its file's name holds the rest."""

    path: Path
    time: int
    items: int
    bytes: int  # before compression
    disk: int


def parcels(folder: Path) -> list[DeadLetter]:
    """Oldest first."""
    found = []
    for path in sorted(folder.glob("*-*-*.zst")):
        with suppress(FileNotFoundError, ValueError):
            when, items, size = map(int, path.stem.split("-"))
            found.append(DeadLetter(path, when, items, size, _on_disk(path.stat().st_size)))
    return found


def aside_folders(state_dir: Path) -> list[Path]:
    """Each is named for its lane, in the folder of its component."""
    return sorted(state_dir.glob(f"*/*{_ASIDE}"))


def put_back(folder: Path) -> list[DeadLetter]:
    """Hand one of `aside_folders` back to its queue, and return what it held."""
    held = parcels(folder)
    folder.rename(folder.with_suffix(f"{_RESEND}{time.time_ns()}"))
    sync(folder.parent)
    return held


class DeadLetterQueue:
    """One lane's side of it. Its methods block, and raise OSError. It never drops a batch to make room."""

    def __init__(self, folder: Path, lane: str, limit: int) -> None:
        self.folder, self._lane, self._limit = folder / f"{lane}{_ASIDE}", lane, limit
        self._draft = self.folder.with_suffix(".draft")
        self._draft.unlink(missing_ok=True)
        self.reset()

    def reset(self) -> None:
        """Count the files again, and let all that was put back be taken again."""
        self._recount()
        self._returned: deque[DeadLetter] = deque()
        self._seen: set[Path] = set()

    @property
    def usage(self) -> QueueUsage:
        """It follows what `resend` or the user takes away."""
        if self._usage.requests:
            # A folder's time is coarse, and may miss a change that closely follows ours.
            is_due = self._usage.disk >= self._limit and time.monotonic() - self._counted_at > _RECOUNT_SECONDS
            if is_due or self._changed_at() != self._counted_as_of:
                self._recount()
        return self._usage

    @property
    def is_full(self) -> bool:
        return self._usage.disk >= self._limit and self.usage.disk >= self._limit

    def add(self, packed: bytes, items: int, size: int) -> None:
        before = self.usage
        if not self.folder.exists():
            self.folder.mkdir(0o700)
            sync(self.folder.parent)
        self._write(self.folder / _name(time.time_ns(), items, size), packed)
        self._usage = QueueUsage(*map(operator.add, before, (1, items, size, _on_disk(len(packed)))))
        self._counted_as_of = self._changed_at()

    def everything(self) -> list[DeadLetter]:
        """What is set aside and what was put back. In this order, so that `resend` cannot move one out of sight."""
        return parcels(self.folder) + [parcel for folder in self._returned_folders() for parcel in parcels(folder)]

    def replace(self, parcel: DeadLetter, packed: bytes, items: int, size: int) -> None:
        self._write(parcel.path, packed)
        parcel.path.rename(parcel.path.with_name(_name(parcel.time, items, size)))

    def take_returned(self, room: int) -> Iterator[DeadLetter]:
        """What was put back and not yet taken: up to `room` bytes, but at least one."""
        if not self._returned:
            for folder in sorted({*self._returned_folders()} - self._seen):
                self._seen.add(folder)
                self._returned += parcels(folder)
                _remove_if_empty(folder)
        while self._returned:
            yield (parcel := self._returned.popleft())
            room -= parcel.bytes
            if self._returned and self._returned[0].bytes > room:
                break

    def _returned_folders(self) -> list[Path]:
        return sorted(self.folder.parent.glob(f"{self._lane}{_RESEND}*"))

    def _write(self, path: Path, packed: bytes) -> None:
        try:
            with os.fdopen(os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.write(packed)
            sync(self._draft)
            self._draft.replace(path)
        finally:
            self._draft.unlink(missing_ok=True)
        sync(path.parent)

    def _changed_at(self) -> int | None:
        return status.st_mtime_ns if (status := status_of(self.folder)) else None

    def _recount(self) -> None:
        self._counted_at, self._counted_as_of = time.monotonic(), self._changed_at()
        held = [(1, parcel.items, parcel.bytes, parcel.disk) for parcel in parcels(self.folder)]
        self._usage = QueueUsage(*map(sum, zip(*held, strict=True)))


def _name(when: int, items: int, size: int) -> str:
    return f"{when:020}-{items}-{size}.zst"


def discard(path: Path) -> None:
    """Delete a parcel, and its folder with the last one."""
    path.unlink(missing_ok=True)
    _remove_if_empty(path.parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK
