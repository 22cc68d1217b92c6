"""The full-text index, in parts: one FTS5 table for each range of body ids.

FTS5 is quicker and smaller when it is given much at once, so the newest bodies wait, and search reads those itself.

FTS5 deletes by adding a marker that spells the words out again. So a part that has lost bodies is dropped and built
anew from those that remain. Until then it is stale: `meta` holds the id from which to go on, and search reads past it.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby

from msgspec import Struct
from msgspec.json import decode, encode

from capybara_collector.store.schema import codec
from capybara_collector.store.schema.words import has_words, indexed

PART_SIZE = 2**17
BACKLOG = 2 * 2**20  # by `_weight`
_REBUILT_AT_ONCE = 2**20
_HAS_WORDS = "text IS NOT NULL AND role NOT IN ('attribute', 'media')"
_STALE = "stale part "
_NO_END = 2**63 - 1


class IndexProgress(Struct):
    """Body ids only rise, and are never used again."""

    last_body: int = 0
    filed: int = 0  # the keys of bodies up to this one are in `body_keys`
    indexed: int = 0  # and their words in the full-text index
    deletions: int = 0  # rises whenever bodies are deleted


def read_marks(db: sqlite3.Connection) -> IndexProgress:
    row = db.execute("SELECT value FROM meta WHERE key = 'marks'").fetchone()
    return decode(row[0], type=IndexProgress) if row else IndexProgress()


def write_marks(db: sqlite3.Connection, marks: IndexProgress) -> None:
    db.execute("REPLACE INTO meta VALUES ('marks', ?)", [encode(marks).decode()])


class Backlog:
    """The texts of the bodies that are not indexed yet."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._texts: dict[int, str] = {}
        self.weight = 0

    def load(self, after: int) -> None:
        """Take up the bodies past this id."""
        self._keep({id: text for id, _, text in _bodies(self._db, range(after + 1, _NO_END), "ASC")})

    def add(self, texts: Mapping[int, str], marks: IndexProgress) -> None:
        """Given by rising id."""
        self._keep(texts)
        if self.weight >= BACKLOG:
            self.index(marks)

    def index(self, marks: IndexProgress) -> None:
        """A stale part takes its share up when it is rebuilt."""
        stale, waiting = _stale_parts(self._db), [id for id in self._texts if id > marks.indexed]
        for part, ids in groupby(waiting, lambda id: id // PART_SIZE):
            if part not in stale:
                _insert(self._db, part, {id: self._texts[id] for id in ids})
        self._texts, self.weight, marks.indexed = {}, 0, marks.last_body

    def _keep(self, texts: Mapping[int, str]) -> None:
        self._texts |= texts
        self.weight += _weight(texts.values())


def forget(db: sqlite3.Connection, ids: Iterable[int]) -> None:
    """These bodies were deleted. Their words are gone once `rebuild` has nothing left to do."""
    for part in {id // PART_SIZE for id in ids}:
        db.execute("REPLACE INTO meta VALUES (?, 0)", [f"{_STALE}{part}"])


def is_stale(db: sqlite3.Connection) -> bool:
    return bool(_stale_parts(db))


def rebuild(db: sqlite3.Connection) -> None:
    """One small step, in the caller's transaction."""
    if not (stale := _stale_parts(db)):
        return
    part, start = min(stale.items())
    if not start:
        db.execute(f"DROP TABLE IF EXISTS words_{part}")
    texts, room = {}, _REBUILT_AT_ONCE
    for id, _, text in _bodies(db, _ids_of(part, start, read_marks(db).indexed), "ASC"):
        if room <= 0:
            db.execute("UPDATE meta SET value = ? WHERE key = ?", (id, f"{_STALE}{part}"))
            break
        texts[id] = text
        room -= _weight([text])
    else:
        db.execute("DELETE FROM meta WHERE key = ?", [f"{_STALE}{part}"])
    if texts:
        _insert(db, part, texts)


def candidates(db: sqlite3.Connection, words: list[str]) -> Iterator[tuple[int, str, str]]:
    """The id, role and text of bodies that have all these words, the last cut short. Newest first."""
    query = " AND ".join(f'"{word}"' for word in words) + "*"
    stale, last = _stale_parts(db), read_marks(db).indexed
    yield from _scan(db, range(last + 1, _NO_END), words)
    tables = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'words_*[0-9]'").fetchall()
    for part in sorted({*stale, *(int(name.removeprefix("words_")) for (name,) in tables)}, reverse=True):
        if part in stale:
            yield from _scan(db, _ids_of(part, 0, last), words)
        else:
            found = f"SELECT b.id, b.role, b.text FROM words_{part}(?) w JOIN bodies b ON b.id = w.rowid"
            yield from _unpacked(db.execute(f"{found} ORDER BY w.rowid DESC", [query]))


def _scan(db: sqlite3.Connection, ids: range, words: list[str]) -> Iterator[tuple[int, str, str]]:
    """What the index would find among these bodies."""
    return (body for body in _bodies(db, ids, "DESC") if has_words(body[2], words))


def _weight(texts: Collection[str]) -> int:
    """The work of indexing them, in characters."""
    return 256 * len(texts) + sum(map(len, texts))


def _stale_parts(db: sqlite3.Connection) -> dict[int, int]:
    rows = db.execute(f"SELECT key, value FROM meta WHERE key GLOB '{_STALE}*'")
    return {int(key.removeprefix(_STALE)): int(start) for key, start in rows}


def _ids_of(part: int, first: int, last: int) -> range:
    return range(max(first, part * PART_SIZE), min(last + 1, (part + 1) * PART_SIZE))


def _bodies(db: sqlite3.Connection, ids: range, order: str) -> Iterator[tuple[int, str, str]]:
    query = f"SELECT id, role, text FROM bodies WHERE id >= ? AND id < ? AND {_HAS_WORDS} ORDER BY id {order}"
    return _unpacked(db.execute(query, (ids.start, ids.stop)))


def _unpacked(rows: Iterable[tuple[int, str, bytes]]) -> Iterator[tuple[int, str, str]]:
    return ((id, role, codec.unpack(packed).decode()) for id, role, packed in rows)


def _insert(db: sqlite3.Connection, part: int, texts: Mapping[int, str]) -> None:
    """A row at a time, since FTS5 writes a segment for each statement that has several."""
    table = f"words_{part}"
    if not db.execute("SELECT 1 FROM pragma_table_info(?)", [table]).fetchall():
        db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(w, content='', detail=none, columnsize=0, tokenize=ascii)")
        tuning = "('automerge', 64), ('crisismerge', 128), ('pgsz', 16000), ('hashsize', 8388608)"
        db.execute(f"INSERT INTO {table} ({table}, rank) VALUES {tuning}")
    db.executemany(
        f"INSERT INTO {table} (rowid, w) VALUES (?, ?)", zip(texts, map(indexed, texts.values()), strict=True)
    )
