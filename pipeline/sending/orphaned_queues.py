"""Queues that no exporter sends from, because it was renamed or removed, or given another `storage`."""

import logging
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from capybara_collector.pipeline.batch import DataType
from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.sending.dead_letter import parcels
from capybara_collector.pipeline.sending.records import open_queue_file
from capybara_collector.pipeline.storage.lmdb_environment import DATA_FILE
from capybara_collector.pipeline.storage.state import State

log = logging.getLogger("capybara.queue")


def warn_of_stranded(homes: Iterable[Path], in_use: Collection[Path]) -> None:
    """`homes` are state folders and `file_storage` directories. It blocks."""
    used = {folder.resolve() for folder in in_use}
    for folder in sorted(data.parent for home in homes for data in home.glob(f"exporter.*/{DATA_FILE}")):
        if folder.suffix != ".journal" and folder.resolve() not in used and (count := _batches_in(folder)):
            log.warning(
                "%s holds %d batches that no exporter will send. Give the exporter its old id and storage again, "
                "or stop and move that folder to where its new queue is, or delete it",
                folder,
                count,
            )


def _batches_in(folder: Path) -> int:
    """0 if another process has the queue."""
    with suppress(CapybaraError), ExitStack() as stack:
        if not State.holding(folder):
            stack.enter_context(closing(State(folder.parent))).folder("")
        disk = stack.enter_context(closing(open_queue_file(folder)))
        lanes = [disk.table(lane) for lane in DataType]
        with disk.reading() as txn:
            queued: int = sum(txn.stat(lane)["entries"] for lane in lanes)
        return queued + sum(len(parcels(each)) for each in folder.glob("*.*/"))
    return 0
