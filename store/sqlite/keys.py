"""Finds a body's id by its key.

Keys are random, so filing each as it came would rewrite a page of the index for every body. The newest are held in
memory instead, where any process can load them from `bodies`, and filed in order once there are many to a page.
"""

import sqlite3
from collections.abc import Collection, Iterable

from capybara_collector.store.sqlite import bulk
from capybara_collector.store.sqlite.index import IndexProgress

UNFILED = 2**16
_PREFIX = 5  # bytes of a key that the index holds
_FILED_PER_BODY = 4

_FIND = "SELECT b.key, b.id FROM body_keys k CROSS JOIN bodies b ON b.id = k.body WHERE k.prefix IN {rows}"


class Keys:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._unfiled: dict[bytes, int] = {}
        self._filing: list[bytes] = []  # what is left of the round under way, the least key last
        self._round_ends = 0  # the last body of that round

    def load(self, after: int) -> None:
        """Take up the bodies past this id."""
        self._unfiled.update(self._db.execute("SELECT key, id FROM bodies WHERE id > ?", [after]))

    def find(self, keys: Iterable[bytes]) -> dict[bytes, int]:
        """The id of each key, or 0."""
        unfiled = self._unfiled
        ids = {key: unfiled.get(key, 0) for key in keys}
        prefixes = [key[:_PREFIX] for key, id in ids.items() if not id]
        return ids | {key: id for key, id in bulk.select(self._db, _FIND, prefixes) if key in ids}

    def add(self, new: dict[bytes, int], marks: IndexProgress) -> None:
        """Also files a share of the older keys, so that no one write has to file them all."""
        unfiled = self._unfiled
        unfiled |= new
        if not self._filing and len(unfiled) >= UNFILED:
            self._filing, self._round_ends = sorted(unfiled, reverse=True), marks.last_body
        if not self._filing:
            return
        # Processes that end before their round does leave more and more to the next.
        share = len(self._filing) if len(unfiled) >= 2 * UNFILED else _FILED_PER_BODY * len(new)
        keys = self._filing[: -share - 1 : -1]
        del self._filing[-share:]
        rows = [(key[:_PREFIX], unfiled.pop(key)) for key in keys]
        bulk.execute(self._db, "INSERT OR IGNORE INTO body_keys VALUES {rows}", rows)
        if not self._filing:
            marks.filed = max(marks.filed, self._round_ends)


def unfile(db: sqlite3.Connection, deleted: Collection[tuple[int, bytes]]) -> None:
    """Given the id and key of each deleted body."""
    rows = [(key[:_PREFIX], id) for id, key in deleted]
    bulk.select(db, "DELETE FROM body_keys WHERE (prefix, body) IN {rows}", rows)
