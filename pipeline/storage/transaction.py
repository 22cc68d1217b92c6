"""Wraps LMDB's transactions, so that a table stays usable after its file is replaced by a copy."""

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class Table:
    """A named LMDB database. `LmdbEnvironment` renews the handle each time it opens the file."""

    handle: Any = None


_NO_TABLE = Table()


class Transaction:
    """A py-lmdb transaction whose methods take a `Table`. Its cursors are py-lmdb's own, and end with it."""

    __slots__ = ("_txn",)

    def __init__(self, txn: Any) -> None:
        self._txn = txn

    def get(self, key: bytes, default: bytes | None = None, db: Table = _NO_TABLE) -> Any:
        return self._txn.get(key, default, db.handle)

    def put(self, key: bytes, value: bytes, *, db: Table, overwrite: bool = True, append: bool = False) -> Any:
        return self._txn.put(key, value, True, overwrite, append, db.handle)

    def delete(self, key: bytes, *, db: Table) -> Any:
        return self._txn.delete(key, b"", db.handle)

    def pop(self, key: bytes, db: Table) -> Any:
        return self._txn.pop(key, db.handle)

    def cursor(self, db: Table) -> Any:
        return self._txn.cursor(db.handle)

    def stat(self, db: Table) -> Any:
        return self._txn.stat(db.handle)

    def drop(self, db: Table, delete: bool = False) -> None:
        self._txn.drop(db.handle, delete)
