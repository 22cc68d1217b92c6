"""Stores each distinct text once: messages, and long attributes too."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from xxhash import xxh3_128_digest

from ..pipeline.model import Body
from . import bulk, codec, words
from .keys import Keys, unfile
from .marks import Marks, read_marks, write_marks

_ATTRIBUTE = "attribute"  # the role of a JSON value that is no message
_ATTRIBUTE_SEED = 2**32
_PACK_FROM = 256
_UNUSED = """
    DELETE FROM bodies WHERE id IN {rows} AND NOT EXISTS (SELECT 1 FROM body_runs WHERE body = bodies.id)
    RETURNING id, key
"""


def value_key(json: bytes) -> bytes:
    return xxh3_128_digest(json, _ATTRIBUTE_SEED)


class BodyWriter:
    """Works in its caller's transaction. The newest bodies are in neither index yet, so it holds them in memory."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.forget()

    def forget(self) -> None:
        """Call after a rollback."""
        self._keys, self._words = Keys(self._db), words.Backlog(self._db)
        self._seen = Marks()

    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        """The id for each key of these bodies and JSON values, having inserted those that are new."""
        with self._caught_up() as marks:
            ids = self._keys.find([*bodies, *values])
            unknown = [key for key, id in ids.items() if not id]
            new = {key: id for id, key in enumerate(unknown, marks.last_body + 1)}
            rows: list[bulk.Row] = []
            texts = {}
            for key, id in new.items():
                if (body := bodies.get(key)) is None:
                    rows.append((id, key, _ATTRIBUTE, b"", codec.pack(values[key], _PACK_FROM)))
                    continue
                packed = None if body.text is None else codec.pack(body.text.encode(), _PACK_FROM)
                rows.append((id, key, body.role, codec.to_msgpack(body.signals), packed))
                if body.text and body.role != "media":
                    texts[id] = body.text
            bulk.execute(self._db, "INSERT OR FAIL INTO bodies VALUES {rows}", rows)
            if new:
                marks.last_body += len(new)
                self._keys.add(new, marks)
                self._words.add(texts, marks)
        return ids | new

    def index_words(self) -> None:
        """Now, however few are waiting."""
        with self._caught_up() as marks:
            self._words.index(marks)

    def delete_unused(self, ids: Sequence[int]) -> None:
        """Those of these bodies that no run uses."""
        if deleted := bulk.select(self._db, _UNUSED, ids):
            unfile(self._db, deleted)
            words.forget(self._db, [id for id, _ in deleted])
            marks = read_marks(self._db)
            marks.deletions += 1
            write_marks(self._db, marks)

    @contextmanager
    def _caught_up(self) -> Iterator[Marks]:
        """Take up what other writers did, and save the marks afterwards."""
        marks = read_marks(self._db)
        if marks.deletions != self._seen.deletions:
            self.forget()
        if marks.last_body > (seen := self._seen.last_body):
            self._keys.load(max(seen, marks.filed))
            self._words.load(max(seen, marks.indexed))
        yield marks
        write_marks(self._db, marks)
        self._seen = marks


def read_bodies(db: sqlite3.Connection, ids: Iterable[int]) -> dict[int, Body]:
    rows = bulk.select(db, "SELECT id, key, role, signals, text FROM bodies WHERE id IN {rows}", list(ids))
    return {
        id: Body(role, None if text is None else codec.unpack(text).decode(), key, codec.read_signals(signals))
        for id, key, role, signals, text in rows
    }
