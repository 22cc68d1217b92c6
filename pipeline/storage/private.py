"""Writes our files, which only their owner may read."""

import os
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from ..errors import CapybaraError


@cache
def tighten_umask() -> int:
    """Returns the user's own, for the programs that we run on their behalf."""
    return os.umask(0o077)


def sync(path: Path) -> None:
    """Put a file on disk, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_whole(path: Path, content: bytes) -> None:
    """Readable by its owner only, and never seen half written."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".tmp", ".capybara-", path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_files(files: Mapping[Path, bytes]) -> None:
    """For a command: a failure is a CapybaraError that names the file."""
    for path, content in files.items():
        try:
            write_whole(path, content)
        except OSError as error:
            raise CapybaraError(f"cannot write {path}: {error.strerror}") from None
