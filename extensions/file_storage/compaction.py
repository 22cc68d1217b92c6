"""Gives back to the file system the room that a queue no longer needs."""

import shutil
import tempfile
from pathlib import Path

import lmdb
from pydantic import NonNegativeInt

from ...pipeline.paths import UserPath
from ...pipeline.settings import Duration, Settings
from ...pipeline.storage.private import sync

_DATA = "data.mdb"
_SCRATCH = "capybara-compacting-"


class Compaction(Settings):
    on_start: bool = False
    """Shrink each queue's file at a start."""
    on_rebound: bool = False
    """The same, but only past the two thresholds."""
    rebound_needed_threshold_mib: NonNegativeInt = 100
    """For `on_rebound`, the file must have passed this size."""
    rebound_trigger_threshold_mib: NonNegativeInt = 10
    """For `on_rebound`, it must hold less than this."""
    directory: UserPath | None = None
    """Where the copy is made. By default, beside the queue."""
    cleanup_on_start: bool = False
    """Also clear `directory` of copies that a crash left. Those beside the queue are always cleared."""
    check_interval: Duration = 5.0
    """Any value holds: nothing is compacted while data flows."""
    max_transaction_size: NonNegativeInt = 65536
    """Any value holds, for the same reason."""


def compact(folder: Path, settings: Compaction) -> None:
    """The queue must be closed. It is replaced whole or not at all."""
    for place in filter(None, [folder, settings.directory if settings.cleanup_on_start else None]):
        for left in place.glob(f"{_SCRATCH}*"):
            shutil.rmtree(left, ignore_errors=True)
    data = folder / _DATA
    size = data.stat().st_size if data.exists() else 0
    swollen = settings.on_rebound and size >= settings.rebound_needed_threshold_mib * 2**20
    if not (size and (settings.on_start or swollen)):
        return
    with (
        tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=settings.directory or folder) as scratch,
        tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as beside,
    ):
        with lmdb.open(str(folder), readonly=True, lock=False) as queue:
            queue.copy(scratch, compact=True)
        copy = Path(scratch, _DATA)
        if settings.on_start or copy.stat().st_size <= settings.rebound_trigger_threshold_mib * 2**20:
            copy.chmod(0o600)
            ready = Path(shutil.move(copy, beside))
            sync(ready)
            ready.replace(data)
            sync(folder)
