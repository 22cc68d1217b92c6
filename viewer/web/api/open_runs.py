"""Keeps recently viewed runs loaded, and answers for their outlines and parts."""

from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.store.database import Database
from capybara_collector.store.opening import explained, open_database
from capybara_collector.store.queries import browsing
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import Reader, RunRow, read_store
from capybara_collector.viewer.web.api.query import Query, RequestError, refused_with
from capybara_collector.viewer.web.debugging import diff_document
from capybara_collector.viewer.web.parts import RunParts

_RUNS_KEPT_OPEN = 6


class _OpenRun(NamedTuple):
    db: Database
    parts: RunParts


class OpenRuns:
    """A cache of recently viewed runs, so that a long run is not reloaded on each click.

    Use it from one thread. Each run has its own connection with no open transaction, so checkpoints are not blocked.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        self._open: dict[tuple[str, str | None], _OpenRun] = {}

    def answer(self, name: str, part: str, revision: str | None) -> Any:
        """Return one part of a run, or its outline if `part` is empty. A part of an outdated `revision` is refused."""
        if part not in ("", "revision") and (cached := self._open.get((name, revision))):
            with explained("read", self._location):
                return _part(cached.parts, part)
        with read_store(self._location) as store:
            row = _resolve(store, name)
            current = _revision(store, row)
            if part == "revision":
                return current
            if not part:
                return self._parts(store, row, current).outline(row, store.scores(row.key)) | {"revision": current}
            if revision not in (None, current):
                raise RequestError(409, "the run has changed")
            return _part(self._parts(store, row, current), part)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].db.close()

    def _parts(self, store: Reader, row: RunRow, revision: str) -> RunParts:
        key = row.trace, revision
        if key not in self._open:
            # The revision before this one stays, for a page that is still loading its parts.
            outdated = [each for each in self._open if each[0] == row.trace][:-1]
            for each in outdated or [*self._open][: len(self._open) >= _RUNS_KEPT_OPEN]:
                self._open.pop(each).db.close()
            db = open_database(self._location)
            self._open[key] = _OpenRun(db, RunParts(StoredRun.load(db, row.key), store.findings(row.key)))
        return self._open[key].parts


def _part(parts: RunParts, name: str) -> Any:
    try:
        return parts.part(name)
    except KeyError:
        raise RequestError(404, "the run has no such part") from None


def diff(store: Reader, query: Query, a: str, b: str) -> Document:
    rows = _resolve(store, a), _resolve(store, b)
    names = dict(zip("ab", map(run_list_document, rows), strict=True))
    return names | diff_document(*(store.load(row.key) for row in rows))


def _resolve(store: Reader, name: str) -> RunRow:
    with refused_with(404):
        return store.resolve(name)


def _revision(store: Reader, row: RunRow) -> str:
    """A string that changes with anything that a run's page shows: its spans, findings, prices, scores and mutes."""
    shown = store.store_id, browsing.revision(store, row.key), row, store.scores(row.key), [*store.mutes()]
    return blake2b(msgspec.json.encode(shown), digest_size=8).hexdigest()
