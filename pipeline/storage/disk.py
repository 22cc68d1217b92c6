"""LMDB, as queues and other state use it."""

import mmap
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb

from ..errors import CapybaraError, RetryableError
from . import baton

_HEADROOM = 2**30  # address space, not disk: mapped beyond what is used, and more than any one transaction writes
_PAGE = mmap.PAGESIZE
_MAX_TABLES = 16
_REMAP_SECONDS = 0.025  # between writes, which are frequent and touch few pages


class Disk:
    """One LMDB file in the state folder. It blocks, and is for one thread and one transaction at a time."""

    def __init__(self, folder: Path, what: str) -> None:
        """`what` names it in errors."""
        self._what = what
        self._mapped_at = 0.0
        try:
            # The state folder has its own lock.
            self._env: Any = lmdb.open(
                str(folder), map_size=_HEADROOM, max_dbs=_MAX_TABLES, mode=0o600, lock=False, readahead=False
            )
        except lmdb.Error as error:
            raise CapybaraError(f"cannot open {what} in {folder}: {error}") from None

    def table(self, name: str) -> Any:
        with self.writing() as txn:
            return self._env.open_db(name.encode(), txn)

    def reading(self, buffers: bool = False) -> Any:
        self._remap()
        return self._env.begin(buffers=buffers)

    @contextmanager
    def writing(self, buffers: bool = False) -> Iterator[Any]:
        """A transaction that is synced when the block ends. A full or failing disk is a RetryableError."""
        try:
            if time.monotonic() - self._mapped_at > _REMAP_SECONDS:
                self._remap()
            with self._env.begin(write=True, buffers=buffers) as txn:
                yield txn
                baton.let_go()
        except lmdb.Error as error:
            raise RetryableError(f"cannot write to {self._what}: {error}") from None

    def close(self) -> None:
        self._env.close()

    def _remap(self) -> None:
        """Makes room to grow. And pages read through the map count as our memory until it is mapped afresh."""
        self._mapped_at = time.monotonic()
        self._env.set_mapsize(self._env.info()["last_pgno"] * _PAGE + _HEADROOM)


def bytes_used(txn: Any, tables: Iterable[Any]) -> int:
    stats = [txn.stat(table) for table in tables]
    return sum(s["psize"] * (s["branch_pages"] + s["leaf_pages"] + s["overflow_pages"]) for s in stats)
