"""What a webhook must still know after a restart. It holds ids and times, never content."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from capybara_collector.pipeline.errors import RetryableError
from capybara_collector.pipeline.storage.group_commit import GroupCommitWriter
from capybara_collector.pipeline.storage.lmdb_environment import LmdbEnvironment

Page = Literal[
    "told",  # by fingerprint: when
    "withdrawn",  # by a finding's id: the revision that withdrew it
]

MAX_ENTRIES = 100_000  # on each page; past it, the oldest go


def _entry(row: tuple[bytes, bytes]) -> tuple[int, str]:
    return int(row[1]), row[0].decode()


class Journal:
    """Read from memory, and written through to disk."""

    def __init__(self, folder: Path) -> None:
        self._disk = LmdbEnvironment(folder, "the webhook's journal")
        self._tables = {page: self._disk.table(page) for page in get_args(Page)}
        self._pages: dict[Page, dict[str, int]] = {}
        with self._disk.reading() as txn:
            for page, table in self._tables.items():
                entries = sorted(filter(None, (self._disk.decoded(_entry, row) for row in txn.cursor(table))))
                self._pages[page] = {key: value for value, key in entries}
        self._group_commit = GroupCommitWriter("webhook", self._write)

    def get(self, page: Page, key: str) -> int | None:
        return self._pages[page].get(key)

    async def note(self, page: Page, entries: Mapping[str, int]) -> None:
        """On a full disk they are known only until a restart: that repeats a message, and loses none."""
        known = self._pages[page]
        for key, value in entries.items():
            known.pop(key, None)
            known[key] = value
        oldest = list(islice(known, max(len(known) - MAX_ENTRIES, 0)))
        for key in oldest:
            del known[key]
        with suppress(RetryableError):
            await self._group_commit.commit((page, {**entries, **dict.fromkeys(oldest)}))

    async def close(self) -> None:
        await self._group_commit.close(self._disk.close)

    def _write(self, notes: list[tuple[Page, dict[str, int | None]]]) -> None:
        with self._disk.writing() as txn:
            for page, entries in notes:
                for key, value in entries.items():
                    if value is None:
                        txn.delete(key.encode(), db=self._tables[page])
                    else:
                        txn.put(key.encode(), b"%d" % value, db=self._tables[page])
