"""Atomic, synced writes of files that only their owner may read."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from capybara_collector.pipeline.errors import CapybaraError


@cache
def tighten_umask() -> int:
    """Make new files owner-only. Returns the user's original umask, for programs that we run on their behalf."""
    return os.umask(0o077)


def sync_descriptor(descriptor: int) -> None:
    """Flush an open file to disk. On macOS that needs F_FULLFSYNC, as `fsync` leaves it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on some network file systems
                raise
    os.fsync(descriptor)


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes, durable: bool = False) -> None:
    """Atomically write an owner-only file. With `durable`, it is also synced, and so survives a power cut."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".tmp", ".capybara-", path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        if durable:
            sync(draft)
        draft.replace(path)
        if durable:
            with suppress(OSError):  # not every file system can sync a folder
                sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def write_files(files: Mapping[Path, bytes]) -> None:
    """Write a command's output files. A failure raises a CapybaraError that names the file."""
    for path, content in files.items():
        try:
            write_whole(path, content, durable=True)
        except OSError as error:
            raise CapybaraError(f"cannot write {path}: {error.strerror}") from None
