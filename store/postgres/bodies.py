"""Stores bodies in PostgreSQL, with a unique index of their keys and an inverted index of their words.

The words are split here and not by the server's parser, so that they are the same as in SQLite.
"""

from collections.abc import Iterator, Mapping, Sequence

from capybara_collector.pipeline.model import Body
from capybara_collector.store.database import Bodies, Database
from capybara_collector.store.postgres.session import WORDS, locking
from capybara_collector.store.schema.bodies import COLUMNS, DELETE_UNUSED, body_row, read_bodies
from capybara_collector.store.schema.words import has_words, index_query, indexed

_FIND = "SELECT key, id FROM bodies WHERE key IN {rows}"
_MATCHING = f"SELECT id FROM bodies WHERE words IS NOT NULL AND {WORDS} @@ CAST(? AS tsquery) AND id > ? AND id <= ?"
_LONGEST_WORD = 500  # characters: the index takes 2,046 bytes
_FIRST_WINDOW = 2048
_READ_AT_ONCE = 128
_SPACED = bytes(ord(chr(byte).lower()) if chr(byte).isalnum() else 32 for byte in range(128)) + bytes(range(128, 256))


class PostgresBodies(Bodies):
    """`Bodies` for PostgreSQL."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        db, keys = self._db, [*bodies, *values]
        if not keys:
            return {}
        db.execute(locking("bodies", shared=True))  # so that none is deleted before its new use can be seen
        ids = dict(db.select(_FIND, keys))
        new = [body_row(key, bodies, values) for key in keys if key not in ids]
        rows = [(*row, _words(text) if text else None) for row, text in new]
        ids.update(db.upsert("bodies", (*COLUMNS, "words"), rows, "key", "DO NOTHING RETURNING key, id"))
        ids.update(db.select(_FIND, [key for key in keys if key not in ids]))  # Another writer was first.
        return ids

    def delete_unused(self, ids: Sequence[int]) -> None:
        if ids:
            self._db.lock("bodies")
            self._db.select(DELETE_UNUSED, ids)

    def candidates(self, words: list[str]) -> Iterator[tuple[int, str, str]]:
        """Search ever wider windows of ids, so that a common word is not looked up in the whole store."""
        query = index_query([word[:_LONGEST_WORD] for word in words], "'{}'", ":*", " & ", " | ")
        is_exact = max(map(len, words)) < _LONGEST_WORD
        last, window = self._db.value("SELECT MAX(id) FROM bodies") or 0, _FIRST_WINDOW
        while last > 0:
            ids = sorted((id for (id,) in self._db.execute(_MATCHING, (query, last - window, last))), reverse=True)
            for start in range(0, len(ids), _READ_AT_ONCE):
                for id, body in sorted(read_bodies(self._db, ids[start : start + _READ_AT_ONCE]).items(), reverse=True):
                    if body.text and (is_exact or has_words(body.text, words)):
                        yield id, body.role, body.text
            last, window = last - window, window * 4


def _words(text: str) -> str | None:
    """The text's distinct words, separated by spaces."""
    words = set(indexed(text).encode().translate(_SPACED).decode().split())
    if len(text) > _LONGEST_WORD and max(map(len, words), default=0) > _LONGEST_WORD:
        words = {word[:_LONGEST_WORD] for word in words}
    return " ".join(words) or None
