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
from capybara_collector.store.schema.words import has_words, index_query, indexed

PART_SIZE = 2**17
BACKLOG = 2 * 2**20  # by `_weight`
_REBUILT_AT_ONCE = 2**20
_HAS_WORDS = "text IS NOT NULL AND role NOT IN ('attribute', 'media')"
_STALE = "stale part "
_NO_END = 2**63 - 1


class IndexProgress(Struct):
    """How far the key and word indexes are up to date, shared between writers through `meta`.

    Body ids only rise, and are never used again.
    """

    last_body: int = 0
    filed: int = 0  # the keys of bodies up to this id are in `body_keys`
    indexed: int = 0  # and their words in the full-text index
    deletions: int = 0  # rises whenever bodies are deleted


def read_progress(db: sqlite3.Connection) -> IndexProgress:
    row = db.execute("SELECT value FROM meta WHERE key = 'marks'").fetchone()
    return decode(row[0], type=IndexProgress) if row else IndexProgress()


def write_progress(db: sqlite3.Connection, progress: IndexProgress) -> None:
    db.execute("REPLACE INTO meta VALUES ('marks', ?)", [encode(progress).decode()])


class Backlog:
    """Buffers the texts of new bodies, and indexes them once there are enough."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._texts: dict[int, str] = {}
        self.weight = 0

    def load(self, after: int) -> None:
        """Buffer the stored bodies whose ids are greater than `after`."""
        self._keep({id: text for id, _, text in _bodies(self._db, range(after + 1, _NO_END), "ASC")})

    def add(self, texts: Mapping[int, str], progress: IndexProgress) -> None:
        """Buffer texts, given in order of id, and index them all if the buffer is full."""
        self._keep(texts)
        if self.weight >= BACKLOG:
            self.index(progress)

    def index(self, progress: IndexProgress) -> None:
        """Index the buffered texts. Those in a stale part are skipped, and indexed when it is rebuilt."""
        stale, waiting = _stale_parts(self._db), [id for id in self._texts if id > progress.indexed]
        for part, ids in groupby(waiting, lambda id: id // PART_SIZE):
            if part not in stale:
                _insert(self._db, part, {id: self._texts[id] for id in ids})
        self._texts, self.weight, progress.indexed = {}, 0, progress.last_body

    def _keep(self, texts: Mapping[int, str]) -> None:
        self._texts |= texts
        self.weight += _weight(texts.values())


def forget(db: sqlite3.Connection, ids: Iterable[int]) -> None:
    """Mark the parts that hold these deleted bodies as stale. Their words are gone once `rebuild` has finished."""
    for part in {id // PART_SIZE for id in ids}:
        db.execute("REPLACE INTO meta VALUES (?, 0)", [f"{_STALE}{part}"])


def is_stale(db: sqlite3.Connection) -> bool:
    return bool(_stale_parts(db))


def rebuild(db: sqlite3.Connection) -> None:
    """Run one small step of rebuilding a stale part, in the caller's transaction."""
    if not (stale := _stale_parts(db)):
        return
    part, start = min(stale.items())
    if not start:
        db.execute(f"DROP TABLE IF EXISTS words_{part}")
    texts, room = {}, _REBUILT_AT_ONCE
    for id, _, text in _bodies(db, _ids_of(part, start, read_progress(db).indexed), "ASC"):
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
    """Yield the id, role and text of bodies with all these words, newest first. The last word is a prefix."""
    query = index_query(words, '"{}"', "*", " AND ", " OR ")
    stale, last = _stale_parts(db), read_progress(db).indexed
    yield from _scan(db, range(last + 1, _NO_END), words)
    tables = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'words_*[0-9]'").fetchall()
    for part in sorted({*stale, *(int(name.removeprefix("words_")) for (name,) in tables)}, reverse=True):
        if part in stale:
            yield from _scan(db, _ids_of(part, 0, last), words)
        else:
            found = f"SELECT b.id, b.role, b.text FROM words_{part}(?) w JOIN bodies b ON b.id = w.rowid"
            yield from _unpacked(db.execute(f"{found} ORDER BY w.rowid DESC", [query]))


def _scan(db: sqlite3.Connection, ids: range, words: list[str]) -> Iterator[tuple[int, str, str]]:
    """Search these bodies without the index."""
    return (body for body in _bodies(db, ids, "DESC") if has_words(body[2], words))


def _weight(texts: Collection[str]) -> int:
    """Estimate the work of indexing these texts, in characters."""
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
    """Index texts a row at a time, since FTS5 writes a segment for each statement that has several."""
    table = f"words_{part}"
    if not db.execute("SELECT 1 FROM pragma_table_info(?)", [table]).fetchall():
        db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(w, content='', detail=none, columnsize=0, tokenize=ascii)")
        tuning = "('automerge', 64), ('crisismerge', 128), ('pgsz', 16000), ('hashsize', 8388608)"
        db.execute(f"INSERT INTO {table} ({table}, rank) VALUES {tuning}")
    db.executemany(
        f"INSERT INTO {table} (rowid, w) VALUES (?, ?)", zip(texts, map(indexed, texts.values()), strict=True)
    )
