"""Compacts a queue's file at start-up, to return unused space to the file system."""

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
    """The `compaction` block of `file_storage`."""

    on_start: bool = False
    """Shrink each queue's file at a start."""
    on_rebound: bool = False
    """Shrink a queue's file at a start only if it meets both `rebound` thresholds."""
    rebound_needed_threshold_mib: NonNegativeInt = 100
    """For `on_rebound`, the file must have passed this size."""
    rebound_trigger_threshold_mib: NonNegativeInt = 10
    """For `on_rebound`, the data still queued must be no more than this."""
    directory: UserPath | None = None
    """Only `cleanup_on_start` uses it: the copy is made beside the queue."""
    cleanup_on_start: bool = False
    """Also clear `directory` of copies that a crash left. Those beside the queue are always cleared."""
    check_interval: Duration = 5.0
    """Has no effect: queues are compacted only at a start."""
    max_transaction_size: NonNegativeInt = 65536
    """Has no effect: queues are compacted only at a start."""


def compact(folder: Path, settings: Compaction) -> None:
    """Compact the queue in `folder` if the settings call for it.

    The queue must be closed; it is replaced atomically.
    """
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
        # Compacting deletes a damaged file, which the user has not yet had a chance to inspect.
        if not lmdb.repairs and (settings.on_start or used <= settings.rebound_trigger_threshold_mib * 2**20):
            lmdb.compact()
