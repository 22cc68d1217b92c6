"""Which session each line of Claude Code's logs was counted in. It holds hashes of ids, and no content.

A fork repeats its original's lines. The files alone cannot keep them counted once: which log looks the earlier
changes as logs grow, are copied or are deleted.
"""

import logging
import sqlite3
from contextlib import suppress

from xxhash import xxh3_64_intdigest

from ...pipeline.storage.state import State

log = logging.getLogger("capybara")

_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS claims (time INTEGER, line INTEGER, session INTEGER, PRIMARY KEY (time, line))
    WITHOUT ROWID;
"""


class Claims:
    """It lies beside the key, so `import` shares a pipeline's. For one thread, and any number of processes."""

    def __init__(self, state: State) -> None:
        self._path = state.key_dir / "claims.sqlite"
        self._seed = xxh3_64_intdigest(state.stores_mark)  # what another store counted is not seen
        self._unsaved: dict[tuple[int, int], int] = {}
        self._db: sqlite3.Connection | None = None
        self._has_failed = False

    def settle(self, line: str, time: int, session: str, looks_own: bool) -> bool:
        """Whether the line counts in this session. The first that it `looks_own` to keeps it."""
        key, claimant = (time, self._hash(line)), self._hash(session)
        owner = self._unsaved.get(key) or self._saved(key)
        if owner is None and looks_own:
            owner = self._unsaved[key] = claimant
        return owner == claimant

    def save(self) -> None:
        """Call before the lines' spans are sent."""
        if self._db:
            try:
                self._db.commit()  # A transaction that began by reading cannot wait for another writer.
                with self._db:
                    rows = [(*key, owner) for key, owner in self._unsaved.items()]
                    self._db.executemany("INSERT OR IGNORE INTO claims VALUES (?, ?, ?)", rows)
            except sqlite3.Error as error:
                self._complain(error)
            else:
                self._unsaved.clear()

    def close(self) -> None:
        if self._db:
            self._db.close()

    def _saved(self, key: tuple[int, int]) -> int | None:
        try:
            db = self._db or self._open()
            if not db.in_transaction:
                db.execute("BEGIN")  # one lock for all the lines up to the next `save`
            row = db.execute("SELECT session FROM claims WHERE time = ? AND line = ?", key).fetchone()
        except (sqlite3.Error, OSError) as error:
            self._complain(error)
            return None
        return int(row[0]) if row else None

    def _open(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):  # Opening and closing one that is in use would drop SQLite's locks.
            self._path.touch(mode=0o600, exist_ok=False)
        db = sqlite3.connect(self._path)
        db.executescript(_SCHEMA)
        self._db = db
        return db

    def _complain(self, error: Exception) -> None:
        """Reading goes on, and the logs themselves decide."""
        if not self._has_failed:
            self._has_failed = True
            log.warning("cannot use %s, so lines that a fork repeats may be counted twice: %s", self._path, error)

    def _hash(self, text: str) -> int:
        return xxh3_64_intdigest(text.encode(errors="replace"), self._seed) >> 1
