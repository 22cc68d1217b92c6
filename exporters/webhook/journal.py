"""Remembers across restarts what this process posted, and which findings were withdrawn. It holds no content."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.pipeline.storage.lmdb_environment import LmdbEnvironment
from capybara_collector.store.alerts import MAX_RECORDS, Record

TableName = Literal[
    "told",  # by an alert's key: its state, and since when
    "withdrawn",  # by a finding's id: the revision that withdrew it, as the record's time
]


def _entry(row: tuple[bytes, bytes]) -> tuple[Record, str]:
    number, _, state = row[1].decode().partition(" ")
    return Record(int(number), state), row[0].decode()


class Journal:
    """Two bounded tables, read from memory and written through to LMDB."""

    def __init__(self, folder: Path) -> None:
        self._lmdb = LmdbEnvironment(folder, "the webhook's journal")
        self._tables = {name: self._lmdb.table(name) for name in get_args(TableName)}
        self._cache: dict[TableName, dict[str, Record]] = {}
        with self._lmdb.reading() as txn:
            for name, table in self._tables.items():
                entries = sorted(filter(None, (self._lmdb.decoded(_entry, row) for row in txn.cursor(table))))
                self._cache[name] = {key: value for value, key in entries}
        self._group_commit = GroupCommitWriter("webhook", self._write)

    def get(self, name: TableName, key: str) -> Record | None:
        return self._cache[name].get(key)

    async def record(self, name: TableName, entries: Mapping[str, Record]) -> None:
        """Save entries. On a full disk they last only until a restart, which may repeat a message but loses none."""
        known = self._cache[name]
        for key, value in entries.items():
            known.pop(key, None)
            known[key] = value
        oldest = list(islice(known, max(len(known) - MAX_RECORDS, 0)))
        for key in oldest:
            del known[key]
        with suppress(RetryableError):
            await self._group_commit.commit((name, {**entries, **dict.fromkeys(oldest)}))

    async def close(self) -> None:
        await self._group_commit.close(self._lmdb.close)

    def _write(self, changes: list[tuple[TableName, dict[str, Record | None]]]) -> None:
        with self._lmdb.writing() as txn:
            for name, entries in changes:
                for key, value in entries.items():
                    if value is None:
                        txn.delete(key.encode(), db=self._tables[name])
                    else:
                        txn.put(key.encode(), f"{value.time_ns} {value.state}".encode(), db=self._tables[name])
