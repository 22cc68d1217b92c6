"""Finds a body's id by its key.

Keys are random, so inserting each as it came would rewrite an index page for every body. The newest are buffered in
memory instead, where any process can load them from `bodies`, and are inserted in order once there are many.
"""

import sqlite3
from collections.abc import Collection, Iterable

from capybara_collector.store.sqlite import bulk
from capybara_collector.store.sqlite.index import IndexProgress

MAX_BUFFERED = 2**16
_PREFIX = 5  # bytes of a key that the index holds
_FLUSHED_PER_BODY = 4

_FIND = "SELECT b.key, b.id FROM body_keys k CROSS JOIN bodies b ON b.id = k.body WHERE k.prefix IN {rows}"


class KeyIndex:
    """The table `body_keys`, with a write buffer in front of it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._buffered: dict[bytes, int] = {}
        self._flushing: list[bytes] = []  # the keys left to insert in this round, the smallest last
        self._round_ends = 0  # the last body of that round

    def load(self, after: int) -> None:
        """Buffer the keys of the stored bodies whose ids are greater than `after`."""
        self._buffered.update(self._db.execute("SELECT key, id FROM bodies WHERE id > ?", [after]))

    def find(self, keys: Iterable[bytes]) -> dict[bytes, int]:
        """The id of each key, or 0."""
        buffered = self._buffered
        ids = {key: buffered.get(key, 0) for key in keys}
        prefixes = [key[:_PREFIX] for key, id in ids.items() if not id]
        ids.update((key, id) for key, id in bulk.select(self._db, _FIND, prefixes) if key in ids)
        return ids

    def add(self, new: dict[bytes, int], progress: IndexProgress) -> None:
        """Buffer new keys, and flush a share of the older ones, so that no one write has to flush them all."""
        buffered = self._buffered
        buffered |= new
        if not self._flushing and len(buffered) >= MAX_BUFFERED:
            self._flushing, self._round_ends = sorted(buffered, reverse=True), progress.last_body
        if not self._flushing:
            return
        # Short-lived processes never finish a round, so past twice the limit all is flushed at once.
        share = len(self._flushing) if len(buffered) >= 2 * MAX_BUFFERED else _FLUSHED_PER_BODY * len(new)
        keys = self._flushing[: -share - 1 : -1]
        del self._flushing[-share:]
        rows = [(key[:_PREFIX], buffered.pop(key)) for key in keys]
        bulk.execute(self._db, "INSERT OR IGNORE INTO body_keys VALUES {rows}", rows)
        if not self._flushing:
            progress.filed = max(progress.filed, self._round_ends)


def delete_keys(db: sqlite3.Connection, deleted: Collection[tuple[int, bytes]]) -> None:
    """Remove deleted bodies, given as (id, key), from the index."""
    rows = [(key[:_PREFIX], id) for id, key in deleted]
    bulk.select(db, "DELETE FROM body_keys WHERE (prefix, body) IN {rows}", rows)
