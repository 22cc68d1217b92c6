"""Keeps a directory of run pages up to date with a store."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from capybara_collector.pipeline.storage.private_files import write_whole
from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.store.queries import browsing
from capybara_collector.store.reader import Reader, read_store
from capybara_collector.viewer.web import page

_PAGES_AT_ONCE = 20


class _Written(msgspec.Struct):
    """What a page showed when it was last written: the run's revision, and its row in the index."""

    revision: str
    row: Document


def read_record(path: Path) -> dict[str, _Written]:
    """Read the record of written pages, by trace id. A missing or damaged record is empty."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, _Written])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


class Site:
    """Writes and removes the run pages, their index.html, and the record of what each page shows."""

    def __init__(self, directory: Path, store: Path, record: Path, log: logging.Logger) -> None:
        """`record` is the file that remembers what each page shows. A page outlives its run's time in the store."""
        self._directory, self._store, self._record, self._log = directory, store, record, log
        self._written = {trace: each for trace, each in read_record(record).items() if self._file(trace).exists()}
        self._write_index()

    def update(self) -> Iterator[bool]:
        """Write the pages whose runs have changed. Yields every few pages, with the store closed."""
        due: list[tuple[int, str]] = []
        with read_store(self._store) as store:
            for key, (trace, holds) in browsing.ever_flagged(store).items():
                written = self._written.get(trace)
                if not holds:
                    self._remove(trace)
                elif not written or written.revision != browsing.revision(store, key):
                    due.append((key, trace))
        for start in range(0, len(due), _PAGES_AT_ONCE):
            yield True
            with read_store(self._store) as store:
                for key, trace in due[start : start + _PAGES_AT_ONCE]:
                    self._write(store, key, trace)
        if self._index_is_stale:
            self._write_index()

    def remove_runs(self, traces: frozenset[str]) -> None:
        """Delete these runs' pages, even if the store no longer has them, and temporary files left by a crash."""
        for trace in traces:
            self._remove(trace)
        for folder in (self._directory, self._record.parent):
            for draft in folder.glob(".capybara-*.tmp"):
                draft.unlink(missing_ok=True)
        if self._index_is_stale:
            self._write_index()

    def _write(self, store: Reader, key: int, trace: str) -> None:
        row = store.run(key)
        try:
            content = page.run_page(store, row, page.INDEX)
        except Exception as error:
            # One odd run must not stop the pipeline at every start. The error's message may quote the run.
            self._log.error("cannot make the page of trace %s: %s", trace, type(error).__name__)
            return
        write_whole(self._file(trace), content)
        self._written[trace] = _Written(browsing.revision(store, key), run_list_document(row))
        self._index_is_stale = True

    def _remove(self, trace: str) -> None:
        self._file(trace).unlink(missing_ok=True)
        if self._written.pop(trace, None):
            self._index_is_stale = True

    def _write_index(self) -> None:
        write_whole(self._directory / page.INDEX, page.index_page(each.row for each in self._written.values()))
        write_whole(self._record, msgspec.json.encode(self._written))
        self._index_is_stale = False

    def _file(self, trace: str) -> Path:
        return self._directory / page.file_name(trace)
