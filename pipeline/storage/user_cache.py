"""Keeps what is slow to compute in the user's cache folder. The folder may be deleted or read-only at any time."""

import os
import time
from contextlib import suppress
from pathlib import Path

from capybara_collector.pipeline.storage.checksums import DamagedError, add_checksum, strip_checksum
from capybara_collector.pipeline.storage.private_files import write_whole

_KEPT_SECONDS = 30 * 86400


def read(name: str) -> bytes | None:
    """The value kept under this name, unless it is missing, damaged or another user's."""
    with suppress(OSError, RuntimeError, DamagedError), (_folder() / name).open("rb") as file:
        if os.fstat(file.fileno()).st_uid == os.geteuid():
            return strip_checksum(file.read(), _refuse)
    return None


def write(name: str, value: bytes) -> None:
    """Keep a value if that is possible, and delete the old ones, such as those of earlier releases."""
    with suppress(OSError, RuntimeError):
        write_whole(_folder() / name, add_checksum(value))
        for path in _folder().iterdir():
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


def _folder() -> Path:
    """Raises RuntimeError for a user who has no home folder."""
    named = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (named if named.is_absolute() else Path.home() / ".cache") / "capybara" / "compiled"


def _refuse(_unchecked: bytes) -> None:
    raise DamagedError
