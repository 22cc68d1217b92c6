"""The detectors' memory, on disk. It lies beside the key, so `import` and `analyse` share a pipeline's."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ...analysis.memory import Lesson, Subject
from ...pipeline.errors import RetryableError

_MAX_SUBJECTS = 5000
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS lessons (
        store BLOB, subject BLOB, changed INTEGER NOT NULL, lessons BLOB NOT NULL, PRIMARY KEY (store, subject)
    )
"""
_FORGET_OLDEST = (
    "DELETE FROM lessons WHERE rowid IN (SELECT rowid FROM lessons ORDER BY changed DESC LIMIT -1 OFFSET ?)"
)
_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(list[Lesson]).decode


class LessonFile:
    """For one thread at a time, and any number of processes."""

    def __init__(self, folder: Path, store: bytes) -> None:
        """What was learned for another `store` is not seen."""
        self._path, self._store = folder / "memory.sqlite", store
        with self._using():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            self._db = sqlite3.connect(self._path, check_same_thread=False)
            self._db.execute(_SCHEMA)

    @property
    def is_empty(self) -> bool:
        with self._using():
            return not self._db.execute("SELECT 1 FROM lessons WHERE store = ? LIMIT 1", [self._store]).fetchall()

    def load(self, subject: Subject) -> list[Lesson]:
        query = "SELECT lessons FROM lessons WHERE store = ? AND subject = ?"
        with self._using():
            rows = self._db.execute(query, (self._store, _encode(subject))).fetchall()
        return _decode(rows[0][0]) if rows else []

    def save(self, changed: Mapping[Subject, list[Lesson]]) -> None:
        rows = [(self._store, _encode(subject), time.time_ns(), _encode(each)) for subject, each in changed.items()]
        with self._using(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO lessons VALUES (?, ?, ?, ?)", rows)
            self._db.execute(_FORGET_OLDEST, [_MAX_SUBJECTS])

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise RetryableError(f"cannot use the detectors' memory, {self._path}: {error}") from None
