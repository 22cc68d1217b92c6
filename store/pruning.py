"""Prunes a store from outside the pipeline that may be writing it."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from ..pipeline.errors import CapybaraError
from ..pipeline.storage.location import Location
from .database import StoreError
from .opening import open_database
from .retention import Pruner, Tally
from .writer import Writer

_READER_PATIENCE = 5.0
# SQLite's lock is not fair: a waiting writer tries ten times a second, and gives up after one.
_WORK_SECONDS, _REST_SECONDS = 0.3, 0.11


class Pruned(NamedTuple):
    deleted: Tally
    bytes_used: int
    is_freed: bool  # not while a reader is still using the deleted runs


def prune_in_turns(location: Location, before: int, size: int | None, progress: Callable[[int], None]) -> Pruned:
    """As `Pruner.prune`, with rests in which others can write. `progress` is told how many runs are gone."""
    try:
        with closing(open_database(location, write=True)) as db:
            pruner, rested = Pruner(Writer(db)), time.monotonic()
            for _ in pruner.prune(before, size):
                if time.monotonic() - rested > _WORK_SECONDS:
                    progress(pruner.deleted.runs)
                    time.sleep(_REST_SECONDS)
                    rested = time.monotonic()
            is_freed = db.empty_log(_READER_PATIENCE)
            return Pruned(pruner.deleted, db.bytes_used(), is_freed)
    except StoreError as error:
        raise CapybaraError(f"cannot prune the store {location}: {error}. Running this again carries on.") from error
