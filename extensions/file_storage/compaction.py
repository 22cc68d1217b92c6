"""Gives back to the file system the room that a queue no longer needs."""

import shutil
from contextlib import closing
from pathlib import Path

from pydantic import NonNegativeInt

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.paths import UserPath
from capybara_collector.pipeline.sending.records import open_queue_file
from capybara_collector.pipeline.settings import Duration, Settings
from capybara_collector.pipeline.storage.lmdb_environment import DATA_FILE, bytes_used

_SCRATCH = "capybara-compacting-"  # the folders in which version 1 made its copies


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
    """Only `cleanup_on_start` uses it: the copy is made beside the queue."""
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
    data = folder / DATA_FILE
    size = data.stat().st_size if data.exists() else 0
    is_oversized = settings.on_rebound and size >= settings.rebound_needed_threshold_mib * 2**20
    if not (size and (settings.on_start or is_oversized)):
        return
    with closing(open_queue_file(folder)) as lmdb:
        tables = [lmdb.table(data_type) for data_type in DataType]
        with lmdb.reading() as txn:
            used = bytes_used(txn, tables)
        # Compacting deletes a damaged file, which its owner has yet to see.
        if not lmdb.repairs and (settings.on_start or used <= settings.rebound_trigger_threshold_mib * 2**20):
            lmdb.compact()
