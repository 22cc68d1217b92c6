"""Stores and searches bodies in SQLite."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from capybara_collector.pipeline.model import Body
from capybara_collector.store.database import Bodies, Row
from capybara_collector.store.schema.bodies import DELETE_UNUSED, body_row
from capybara_collector.store.sqlite import bulk, index
from capybara_collector.store.sqlite.connection import translated
from capybara_collector.store.sqlite.index import IndexProgress, read_progress, write_progress
from capybara_collector.store.sqlite.keys import KeyIndex, delete_keys


class SqliteBodies(Bodies):
    """`Bodies` for SQLite. The newest bodies' keys and words are buffered in memory, and indexed in bulk."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.forget()

    def forget(self) -> None:
        """Drop the buffers, as is needed after a rollback. They are loaded from the store again."""
        self._keys, self._words = KeyIndex(self._db), index.Backlog(self._db)
        self._seen = IndexProgress()

    def store(self, bodies: Mapping[bytes, Body], values: Mapping[bytes, bytes]) -> dict[bytes, int]:
        with self._caught_up() as progress:
            ids = self._keys.find([*bodies, *values])
            unknown = [key for key, id in ids.items() if not id]
            new = {key: id for id, key in enumerate(unknown, progress.last_body + 1)}
            rows: list[Row] = []
            texts = {}
            for key, id in new.items():
                row, text = body_row(key, bodies, values)
                rows.append((id, *row))
                if text:
                    texts[id] = text
            bulk.execute(self._db, "INSERT OR FAIL INTO bodies VALUES {rows}", rows)
            if new:
                progress.last_body += len(new)
                self._keys.add(new, progress)
                self._words.add(texts, progress)
        return ids | new

    def has_many_unindexed(self) -> bool:
        return self._words.weight >= index.BACKLOG // 2

    def index_words(self) -> None:
        """Index the buffered texts now, however few they are."""
        with self._caught_up() as progress:
            self._words.index(progress)

    def delete_unused(self, ids: Sequence[int]) -> None:
        if deleted := bulk.select(self._db, DELETE_UNUSED, ids):
            delete_keys(self._db, deleted)
            index.forget(self._db, [id for id, _ in deleted])
            progress = read_progress(self._db)
            progress.deletions += 1
            write_progress(self._db, progress)

    def candidates(self, words: list[str]) -> Iterator[tuple[int, str, str]]:
        with translated():
            yield from index.candidates(self._db, words)

    @contextmanager
    def _caught_up(self) -> Iterator[IndexProgress]:
        """Load what other writers have added, and save the index progress afterwards."""
        progress = read_progress(self._db)
        if progress.deletions != self._seen.deletions or progress.last_body < self._seen.last_body:
            self.forget()
        if progress.last_body > (seen := self._seen.last_body):
            self._keys.load(max(seen, progress.filed))
            self._words.load(max(seen, progress.indexed))
        yield progress
        write_progress(self._db, progress)
        self._seen = progress
