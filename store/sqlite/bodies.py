"""The newest bodies are in neither the index of keys nor that of words yet, so a writer holds them in memory."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from capybara_collector.pipeline.model import Body
from capybara_collector.store.database import Bodies, Row
from capybara_collector.store.schema.bodies import DELETE_UNUSED, body_row
from capybara_collector.store.sqlite import bulk, index
from capybara_collector.store.sqlite.connection import translated
from capybara_collector.store.sqlite.index import IndexProgress, read_marks, write_marks
from capybara_collector.store.sqlite.keys import Keys, unfile


class SqliteBodies(Bodies):
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.forget()

    def forget(self) -> None:
        """Call after a rollback."""
        self._keys, self._words = Keys(self._db), index.Backlog(self._db)
        self._seen = IndexProgress()

    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        with self._caught_up() as marks:
            ids = self._keys.find([*bodies, *values])
            unknown = [key for key, id in ids.items() if not id]
            new = {key: id for id, key in enumerate(unknown, marks.last_body + 1)}
            rows: list[Row] = []
            texts = {}
            for key, id in new.items():
                row, text = body_row(key, bodies, values)
                rows.append((id, *row))
                if text:
                    texts[id] = text
            bulk.execute(self._db, "INSERT OR FAIL INTO bodies VALUES {rows}", rows)
            if new:
                marks.last_body += len(new)
                self._keys.add(new, marks)
                self._words.add(texts, marks)
        return ids | new

    def has_many_unindexed(self) -> bool:
        return self._words.weight >= index.BACKLOG // 2

    def index_words(self) -> None:
        """Now, however few are waiting."""
        with self._caught_up() as marks:
            self._words.index(marks)

    def delete_unused(self, ids: Sequence[int]) -> None:
        if deleted := bulk.select(self._db, DELETE_UNUSED, ids):
            unfile(self._db, deleted)
            index.forget(self._db, [id for id, _ in deleted])
            marks = read_marks(self._db)
            marks.deletions += 1
            write_marks(self._db, marks)

    def candidates(self, words: list[str]) -> Iterator[tuple[int, str, str]]:
        with translated():
            yield from index.candidates(self._db, words)

    @contextmanager
    def _caught_up(self) -> Iterator[IndexProgress]:
        """Take up what other writers did, and save the marks afterwards."""
        marks = read_marks(self._db)
        if marks.deletions != self._seen.deletions or marks.last_body < self._seen.last_body:
            self.forget()
        if marks.last_body > (seen := self._seen.last_body):
            self._keys.load(max(seen, marks.filed))
            self._words.load(max(seen, marks.indexed))
        yield marks
        write_marks(self._db, marks)
        self._seen = marks
