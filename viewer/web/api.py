"""The store queries behind the web page's JSON API. They block, so call them off the event loop."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple

from capybara_collector.pipeline.errors import CapybaraError
from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report import units
from capybara_collector.report.json_documents import Document, run_list_document
from capybara_collector.store.database import Database
from capybara_collector.store.opening import explained, open_database
from capybara_collector.store.queries import browsing
from capybara_collector.store.queries.live import LiveStore
from capybara_collector.store.queries.stored_run import StoredRun
from capybara_collector.store.reader import Reader, RunFilter, RunRow, read_store
from capybara_collector.viewer.web.parts import RunParts

_PAGE = 100
_LARGEST_PAGE = 1000
_RUNS_KEPT_OPEN = 4
_TEXT_FILTERS = ("finding", "model", "status", "source", "service", "version", "session", "user")


class RequestError(Exception):
    """An error to return to the browser, with its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def list_runs(location: Location, query: Mapping[str, str]) -> Document:
    limit, offset = min(_count(query, "limit", _PAGE), _LARGEST_PAGE), _count(query, "offset", 0)
    wanted = _filter(query)
    with closing(LiveStore(location)) as live, live.view() as store:
        if not (phrase := query.get("q", "").strip()):
            rows, total = store.runs(wanted, limit, offset), store.count_runs(wanted)
            return {"runs": list(map(run_list_document, rows)), "total": total, "more": offset + len(rows) < total}
        timeout = None if query.get("thorough") else browsing.SEARCH_TIMEOUT
        found = browsing.find_phrase(store, phrase, wanted, offset + limit, timeout, offset)
        return {
            "runs": [run_list_document(row) | {"role": hit.role, "excerpt": hit.excerpt} for row, hit in found.matches],
            "more": found.more,
            "gave_up": found.gave_up,
            "lacks_content": browsing.lacks_content(store),
        }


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
            current = f"{store.store_id[:8]}-{row.key}-{browsing.revision(store, row.key)}"
            if part == "revision":
                return current
            if not part:
                return self._parts(row, current).outline(row, store.findings(row.key)) | {"revision": current}
            if revision not in (None, current):
                raise RequestError(409, "the run has changed")
            return _part(self._parts(row, current), part)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].db.close()

    def _parts(self, row: RunRow, revision: str) -> RunParts:
        key = row.trace, revision
        if key not in self._open:
            if len(self._open) == _RUNS_KEPT_OPEN:
                self._open.pop(next(iter(self._open))).db.close()
            db = open_database(self._location)
            self._open[key] = _OpenRun(db, RunParts(StoredRun.load(db, row.key)))
        return self._open[key].parts


def _part(parts: RunParts, name: str) -> Any:
    try:
        return parts.part(name)
    except KeyError:
        raise RequestError(404, "the run has no such part") from None


def _resolve(store: Reader, name: str) -> RunRow:
    try:
        return store.resolve(name)
    except CapybaraError as error:
        raise RequestError(404, str(error)) from None


def _filter(query: Mapping[str, str]) -> RunFilter:
    given: dict[str, Any] = {name: query[name] for name in _TEXT_FILTERS if query.get(name)}
    try:
        given |= {f"{name}_ns": units.parse_since(query[name]) for name in ("since", "until") if query.get(name)}
    except ValueError as error:
        raise RequestError(400, str(error)) from None
    return RunFilter(everything=bool(query.get("all")), hide_muted=True, **given)


def _count(query: Mapping[str, str], name: str, default: int) -> int:
    text = query.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise RequestError(400, f"{name} must be a whole number below a billion")
    return int(text)
