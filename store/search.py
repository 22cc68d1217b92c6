"""Full-text search. The index knows only which words a body has, so a phrase is checked against the text."""

import re
import sqlite3
from collections.abc import Iterator

from msgspec import Struct

from . import codec

INDEXED_CHARACTERS = 100_000  # of each body, half from either end
_EXCERPT_MARGIN = 60
# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul do not set every word apart, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"


class Hit(Struct, frozen=True):
    run: int  # `RunRow.key`
    role: str
    excerpt: str


def _words(text: str) -> list[str]:
    return re.findall(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}]", text.lower())


def _indexed(text: str) -> str:
    """What SQLite's `ascii` tokenizer, its fastest, splits into the same words as `_words`."""
    if len(text) > INDEXED_CHARACTERS:
        text = f"{text[: INDEXED_CHARACTERS // 2]} {text[-INDEXED_CHARACTERS // 2 :]}"
    text = _unescaped(text).replace("\0", " ")
    if text.isascii():
        return text
    # The tokenizer takes every character beyond ASCII for a letter, and leaves its case alone.
    text = re.sub(rf"[^\0-\x7f{_UNSPACED}\w]", " ", text.lower())
    return re.sub(f"[{_UNSPACED}]+", lambda match: f" {' '.join(match[0])} ", text)


def _unescaped(text: str) -> str:
    """JSON as it reads: an escaped line break would stick to the next word, and an escaped letter split its own."""
    if "\\" in text and text[0] in '{["':
        if "\\u" in text:
            text = re.sub(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), text)
        return text.replace("\\\\", "/").replace("\\n", " ").replace("\\t", " ")
    return text


def index(db: sqlite3.Connection, first_id: int, texts: list[str]) -> None:
    """Index bodies with consecutive ids, in one statement: FTS5 writes a segment for each."""
    db.execute(
        "INSERT INTO body_words (rowid, words) SELECT ? + key, value FROM json_each(?) WHERE value <> ''",
        (first_id, codec.to_json([_indexed(text) for text in texts]).decode()),
    )


def search(db: sqlite3.Connection, phrase: str) -> Iterator[Hit]:
    """Each run that has these words in this order, in any case; the last may be cut short. Newest text first."""
    if not (words := _words(phrase)):
        return
    query = " AND ".join(f'"{word}"' for word in words) + "*"
    pattern = re.compile(r"[\W_]*".join(map(re.escape, words)))
    seen = set()
    for body, role, packed in db.execute(
        "SELECT b.id, b.role, b.text FROM body_words w JOIN bodies b ON b.id = w.rowid"
        " WHERE body_words MATCH ? ORDER BY w.rowid DESC",
        [query],
    ):
        text = _unescaped(codec.unpack(packed).decode())
        if match := pattern.search(text.lower()):
            excerpt = text[max(match.start() - _EXCERPT_MARGIN, 0) : match.end() + _EXCERPT_MARGIN]
            for (run,) in db.execute("SELECT run FROM body_runs WHERE body = ? ORDER BY run DESC", [body]):
                if run not in seen:
                    seen.add(run)
                    yield Hit(run, role, excerpt)
