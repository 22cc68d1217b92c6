"""Warns of queues that no exporter sends from, because it was renamed, removed or given another `storage`."""

import logging
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.sending.dead_letter import list_dead_letters
from capybara_collector.pipeline.sending.records import open_queue_file
from capybara_collector.pipeline.storage.lmdb_environment import DATA_FILE
from capybara_collector.pipeline.storage.state import State

log = logging.getLogger("capybara.queue")


def warn_of_orphaned_queues(directories: Iterable[Path], in_use: Collection[Path]) -> None:
    """Log each unused queue that holds batches, in these state folders and `file_storage` directories. Blocks."""
    used = {folder.resolve() for folder in in_use}
    for folder in sorted(data.parent for home in directories for data in home.glob(f"exporter.*/{DATA_FILE}")):
        if folder.suffix != ".journal" and folder.resolve() not in used and (count := _batches_in(folder)):
            log.warning(
                "%s holds %d batches that no exporter will send. Give the exporter its old id and storage again, "
                "or stop and move that folder to where its new queue is, or delete it",
                folder,
                count,
            )


def _batches_in(folder: Path) -> int:
    """Count a queue's batches, dead letters included. Returns 0 if another process has locked it."""
    with suppress(CapybaraError), ExitStack() as stack:
        if not State.holding(folder):
            stack.enter_context(closing(State(folder.parent))).lock()
        lmdb = stack.enter_context(closing(open_queue_file(folder)))
        tables = [lmdb.table(data_type) for data_type in DataType]
        with lmdb.reading() as txn:
            queued: int = sum(txn.stat(table)["entries"] for table in tables)
        return queued + sum(len(list_dead_letters(each)) for each in folder.glob("*.*/"))
    return 0
