"""Deletes runs from a store from outside the pipeline that may be writing it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.store.database import Database, StoreError
from capybara_collector.store.opening import open_database
from capybara_collector.store.retention.disk_reserve import is_short_of_room, release_reserve, renew_reserve
from capybara_collector.store.retention.pruner import PruneCounts, Pruner
from capybara_collector.store.write.writer import Writer

_READER_PATIENCE = 5.0
_LOCK_PATIENCE = 30.0
_SPANS_ON_A_FULL_DISK, _PAGES_ON_A_FULL_DISK = 8, 16
# SQLite's lock is not fair: a waiting writer tries ten times a second, and gives up after one.
_WORK_SECONDS, _REST_SECONDS = 0.3, 0.11


@contextmanager
def room_to_prune(location: Location) -> Iterator[None]:
    """On a full disk, the store's reserve is given up for the time of the block."""
    if not is_short_of_room(location):
        yield
        return
    release_reserve(location)
    try:
        yield
    except CapybaraError as error:
        if not is_short_of_room(location):
            raise
        advice = "Its disk is nearly full, and deleting needs room too. Free some there first: 40 MB is plenty."
        raise CapybaraError(f"{str(error).rstrip('.')}. {advice}") from error
    finally:
        renew_reserve(location)


@contextmanager
def pruning(location: Location) -> Iterator[Writer]:
    try:
        with closing(open_database(location, write=True, timeout=_LOCK_PATIENCE)) as db:
            yield Writer(db)
    except (StoreError, OSError) as error:
        raise CapybaraError(f"cannot prune the store {location}: {error}. Running this again carries on.") from error


def prune_in_turns(
    writer: Writer, erased: Sequence[str], before: int, size: int | None, progress: Callable[[int], None]
) -> PruneCounts:
    """As `Pruner.erase` and `Pruner.prune`, with rests in which others can write. `progress` is told the runs gone."""
    db, rested = writer.db, time.monotonic()
    pruner = Pruner(writer)
    usual, is_cramped = pruner.spans_at_once, False
    for _ in chain([None], pruner.erase(erased), pruner.prune(before, size)):
        if is_cramped := is_cramped or is_short_of_room(db.location):
            _make_room(db)
            pruner.spans_at_once = _SPANS_ON_A_FULL_DISK if is_short_of_room(db.location) else usual
        if time.monotonic() - rested > _WORK_SECONDS:
            progress(pruner.deleted.runs)
            time.sleep(_REST_SECONDS)
            rested = time.monotonic()
    return pruner.deleted


def empty_log(db: Database) -> bool:
    """False while a reader is still using what was deleted."""
    return db.empty_log(_READER_PATIENCE)


def _make_room(db: Database) -> None:
    """Give the disk back what has been deleted from a SQLite store so far, in steps that need little room."""
    # Zeroing free pages would take as much room in the log. They are cut off the file instead.
    db.execute("PRAGMA secure_delete = FAST")
    db.empty_log(_REST_SECONDS)
    while db.value("PRAGMA freelist_count"):
        with db.transaction():
            for _ in range(_PAGES_ON_A_FULL_DISK):
                db.execute("PRAGMA incremental_vacuum(1)")
        db.empty_log(_REST_SECONDS)
