"""The full-text index, in parts: one FTS5 table for each range of body ids.

FTS5 deletes by adding a marker that spells the words out again. So a part that has lost bodies is dropped and built
anew from those that remain. Until then it is stale: `meta` holds the id from which to go on, and search reads past it.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from . import codec

INDEXED_CHARACTERS = 100_000  # of each body, half from either end
PART_SIZE = 2**17
_REBUILT_AT_ONCE = 2**20  # characters
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not set every word apart, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_HAS_WORDS = "text IS NOT NULL AND role NOT IN ('attribute', 'media')"
_STALE = "stale part "


def words_of(text: str) -> list[str]:
    return re.findall(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]", text.lower())


def unescaped(text: str) -> str:
    """JSON as it reads: an escaped line break would stick to the next word, and an escaped letter split its own."""
    if "\\" in text and text[0] in '{["':
        if "\\u" in text:
            text = re.sub(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        return text.replace("\\\\", "/").replace("\\n", " ").replace("\\t", " ")
    return text


def index(db: sqlite3.Connection, texts: Mapping[int, str]) -> None:
    """Index new bodies, given by rising id. A stale part takes them up when it is rebuilt."""
    stale = _stale_parts(db)
    for part, ids in groupby(texts, lambda id: id // PART_SIZE):
        if part not in stale:
            _insert(db, part, {id: texts[id] for id in ids})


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
    for id, _, packed in _bodies_of(db, part, start, "ASC"):
        if room <= 0:
            db.execute("UPDATE meta SET value = ? WHERE key = ?", (id, f"{_STALE}{part}"))
            break
        texts[id] = codec.unpack(packed).decode()
        room -= 256 + len(texts[id])
    else:
        db.execute("DELETE FROM meta WHERE key = ?", [f"{_STALE}{part}"])
    if texts:
        _insert(db, part, texts)


def candidates(db: sqlite3.Connection, words: list[str]) -> Iterator[tuple[int, str, bytes]]:
    """The id, role and packed text of bodies that may have all these words, the last cut short. Newest first."""
    query = " AND ".join(f'"{word}"' for word in words) + "*"
    stale = _stale_parts(db)
    tables = db.execute("SELECT name FROM sqlite_master WHERE name GLOB 'words_*[0-9]'").fetchall()
    for part in sorted({*stale, *(int(name.removeprefix("words_")) for (name,) in tables)}, reverse=True):
        if part in stale:
            yield from _bodies_of(db, part, 0, "DESC")
        else:
            yield from db.execute(
                f"SELECT b.id, b.role, b.text FROM words_{part}(?) w JOIN bodies b ON b.id = w.rowid"
                " ORDER BY w.rowid DESC",
                [query],
            )


def _stale_parts(db: sqlite3.Connection) -> dict[int, int]:
    rows = db.execute(f"SELECT key, value FROM meta WHERE key GLOB '{_STALE}*'")
    return {int(key.removeprefix(_STALE)): int(start) for key, start in rows}


def _bodies_of(db: sqlite3.Connection, part: int, start: int, order: str) -> Iterator[tuple[int, str, bytes]]:
    cursor = db.execute(
        f"SELECT id, role, text FROM bodies WHERE id >= ? AND id < ? AND {_HAS_WORDS} ORDER BY id {order}",
        (max(start, part * PART_SIZE), (part + 1) * PART_SIZE),
    )
    return iter(cursor)


def _insert(db: sqlite3.Connection, part: int, texts: Mapping[int, str]) -> None:
    """In one statement: FTS5 writes a segment for each."""
    table = f"words_{part}"
    if not db.execute("SELECT 1 FROM pragma_table_info(?)", [table]).fetchall():
        db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(w, content='', detail=none, columnsize=0, tokenize=ascii)")
        tuning = "('automerge', 16), ('crisismerge', 64), ('hashsize', 8388608)"
        db.execute(f"INSERT INTO {table} ({table}, rank) VALUES {tuning}")
    db.execute(
        f"INSERT INTO {table} (rowid, w) SELECT CAST(key AS INTEGER), value FROM json_each(?)",
        [codec.to_json({id: _indexed(text) for id, text in texts.items()}).decode()],
    )


def _indexed(text: str) -> str:
    """What SQLite's `ascii` tokenizer, its fastest, splits into the same words as `words_of`."""
    if len(text) > INDEXED_CHARACTERS:
        text = f"{text[: INDEXED_CHARACTERS // 2]} {text[-INDEXED_CHARACTERS // 2 :]}"
    text = unescaped(text).replace("\0", " ")
    if text.isascii():
        return text
    # The tokenizer takes every character beyond ASCII for a letter, and leaves its case alone.
    text = re.sub(rf"[^\0-\x7f{_UNSPACED}\w]", " ", text.lower())
    return re.sub(f"[{_UNSPACED}]+", lambda match: f" {' '.join(match[0])} ", text)
