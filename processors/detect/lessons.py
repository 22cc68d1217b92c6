"""The detectors' memory, on disk. It lies beside the key, so `import` and `analyse` share a pipeline's."""

import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path

import msgspec

from ...analysis.memory import Lesson, Subject
from ...pipeline.erasure.contracts import Erasure, Matches, Wanted
from ...pipeline.errors import RetryableError

FILE_NAME = "memory.sqlite"

_MAX_SUBJECTS = 5000
_FULL = 32  # lessons of one subject, past which the oldest have been dropped
_SHAPE = b"shape "  # begins the key of a tool's learned shape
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
        self._path, self._store = folder / FILE_NAME, store
        with self._using():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
            self._db = sqlite3.connect(self._path, check_same_thread=False)
            self._db.execute("PRAGMA temp_store = MEMORY")
            self._db.execute(_SCHEMA)
            self._hash_subjects()

    @property
    def is_empty(self) -> bool:
        with self._using():
            return not self._db.execute("SELECT 1 FROM lessons WHERE store = ? LIMIT 1", [self._store]).fetchall()

    def load(self, subject: Subject) -> list[Lesson]:
        query = "SELECT lessons FROM lessons WHERE store = ? AND subject = ?"
        with self._using():
            rows = self._db.execute(query, (self._store, _key(subject))).fetchall()
        return _decode(rows[0][0]) if rows else []

    def save(self, changed: Mapping[Subject, list[Lesson]]) -> None:
        rows = [(self._store, _key(subject), time.time_ns(), _encode(each)) for subject, each in changed.items()]
        with self._using(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO lessons VALUES (?, ?, ?, ?)", rows)
            self._db.execute(_FORGET_OLDEST, [_MAX_SUBJECTS])

    def find(self, wanted: Wanted) -> Iterator[Matches]:
        """It knows no users or sessions."""
        return iter(())

    def erase(self, erasure: Erasure) -> None:
        """For every store."""
        traces = erasure.traces
        with self._using():
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                for row, key, old in self._db.execute("SELECT rowid, subject, lessons FROM lessons").fetchall():
                    if (new := _encode(_without(_decode(old), traces, key.startswith(_SHAPE)))) != old:
                        self._db.execute("UPDATE lessons SET lessons = ? WHERE rowid = ?", (new, row))
            self._db.execute("VACUUM")

    def close(self) -> None:
        self._db.close()

    def _hash_subjects(self) -> None:
        """The first version of this file spelled them out, as MessagePack arrays."""
        spelled = self._db.execute("SELECT rowid, subject FROM lessons WHERE subject BETWEEN x'90' AND x'a0'")
        with self._db:
            rows = [(_key(tuple(msgspec.msgpack.decode(subject))), row) for row, subject in spelled]
            self._db.executemany("UPDATE OR REPLACE lessons SET subject = ? WHERE rowid = ?", rows)

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise RetryableError(f"cannot use the detectors' memory, {self._path}: {error}") from None


def _key(subject: Subject) -> bytes:
    """Hashed, since it names a service, agent or tool, and outlasts the runs that did."""
    return (_SHAPE if subject[:1] == ("shape",) else b"other ") + blake2b(_encode(subject), digest_size=16).digest()


def _without(lessons: list[Lesson], traces: frozenset[str], is_shape: bool) -> list[Lesson]:
    """A shape builds on earlier runs', so if one of those may be deleted it loses its fields' names.

    Drift is still found by their hashes, and the tool's next result names its fields again.
    """
    if not is_shape:
        return [lesson for lesson in lessons if lesson.trace not in traces]
    if any(lesson.trace in traces for lesson in lessons) or (traces and len(lessons) >= _FULL):
        return [Lesson(lesson.trace, lesson.time, _nameless(lesson.value)) for lesson in lessons]
    return lessons


def _nameless(shape: bytes) -> bytes:
    *flags, fields = msgspec.msgpack.decode(shape)
    return _encode([*flags, {path: [types, standing, ""] for path, (types, standing, _) in fields.items()}])
