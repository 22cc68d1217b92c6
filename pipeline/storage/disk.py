"""LMDB, as queues and other state use it."""

import mmap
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
_REMAP_BYTES = 4 * 2**20


class Disk:
    """One LMDB file in the state folder. It blocks, and must be used from one thread at a time."""

    def __init__(self, folder: Path, what: str) -> None:
        """`what` names it in errors."""
        self._what = what
        self._touched = 0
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
        return self._env.begin(buffers=buffers)

    @contextmanager
    def writing(self, buffers: bool = False) -> Iterator[Any]:
        """A transaction that is synced when the block ends. A full or failing disk is a RetryableError."""
        try:
            info = self._env.info()
            if (used := info["last_pgno"] * _PAGE) + _HEADROOM // 2 > info["map_size"]:
                self._env.set_mapsize(used + _HEADROOM)
            with self._env.begin(write=True, buffers=buffers) as txn:
                yield txn
                baton.let_go()
        except lmdb.Error as error:
            raise RetryableError(f"cannot write to {self._what}: {error}") from None

    def touched(self, size: int) -> None:
        """Call between transactions. Pages read through the map count as our memory until it is mapped afresh."""
        self._touched += size
        if self._touched > _REMAP_BYTES:
            self._touched = 0
            self._env.set_mapsize(self._env.info()["map_size"])

    def close(self) -> None:
        self._env.close()


def bytes_used(txn: Any, tables: Iterable[Any]) -> int:
    stats = [txn.stat(table) for table in tables]
    return sum(s["psize"] * (s["branch_pages"] + s["leaf_pages"] + s["overflow_pages"]) for s in stats)
