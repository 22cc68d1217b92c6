"""Stores each distinct text once: messages, and long attributes too."""

import sqlite3
from collections.abc import Iterable, Mapping

from xxhash import xxh3_128_digest

from ..pipeline.memo import Memo
from ..pipeline.model import Body
from . import bulk, codec, words

_ATTRIBUTE = "attribute"  # the role of a JSON value that is no message
_ATTRIBUTE_SEED = 2**32
_PACK_FROM = 256
_MEMO_BYTES = 8 * 2**20


def value_key(json: bytes) -> bytes:
    return xxh3_128_digest(json, _ATTRIBUTE_SEED)


class BodyWriter:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._known: Memo[bytes, int] = Memo(_MEMO_BYTES)

    def forget(self) -> None:
        """Call when ids may have changed: after a rollback, or another process's write."""
        self._known = Memo(_MEMO_BYTES)

    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        """The id for each key of these bodies and JSON values, having inserted those that are new."""
        known = self._known
        ids = {key: known.get(key, 0) for key in (*bodies, *values)}
        unknown = [key for key, id in ids.items() if not id]
        ids.update(bulk.select(self._db, "SELECT key, id FROM bodies WHERE key IN {rows}", unknown))
        if new := [key for key in unknown if not ids[key]]:
            (first,) = self._db.execute("SELECT COALESCE(MAX(id), 0) + 1 FROM bodies").fetchone()
            rows: list[bulk.Row] = []
            texts = {}
            for id, key in enumerate(new, first):
                ids[key] = id
                if (body := bodies.get(key)) is None:
                    rows.append((id, key, _ATTRIBUTE, b"", codec.pack(values[key], _PACK_FROM)))
                    continue
                packed = None if body.text is None else codec.pack(body.text.encode(), _PACK_FROM)
                rows.append((id, key, body.role, codec.to_msgpack(body.signals), packed))
                if body.text and body.role != "media":
                    texts[id] = body.text
            bulk.execute(self._db, "INSERT OR FAIL INTO bodies VALUES {rows}", rows)
            words.index(self._db, texts)
        for key in unknown:
            known.keep(key, ids[key])
        return ids


def read_bodies(db: sqlite3.Connection, ids: Iterable[int]) -> dict[int, Body]:
    rows = bulk.select(db, "SELECT id, key, role, signals, text FROM bodies WHERE id IN {rows}", list(ids))
    return {
        id: Body(role, None if text is None else codec.unpack(text).decode(), key, codec.read_signals(signals))
        for id, key, role, signals, text in rows
    }
