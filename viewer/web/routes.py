"""Routes the requests of the web page's JSON API. The server has already decided who may make them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.report.json_documents import Document
from capybara_collector.report.overview import overview
from capybara_collector.store.queries.live import LiveStore
from capybara_collector.store.reader import Reader, RunFilter
from capybara_collector.viewer.web.api import (
    comparisons,
    open_runs,
    problem_list,
    run_list,
    session_list,
    spending,
    writes,
)
from capybara_collector.viewer.web.api.aggregates import AggregateReader
from capybara_collector.viewer.web.api.query import Query, refused_with, run_filter, zone
from capybara_collector.viewer.web.api.query import RequestError as RequestError

T = TypeVar("T")

_WEEK_NS = 7 * 86400 * 10**9
_AGGREGATES: dict[str, Callable[[Reader, Query], Any]] = {
    "overview": lambda store, query: overview(store, run_filter(query), zone(query)),
    "changes": comparisons.changes,
    "sides": comparisons.sides,
    "compare": comparisons.comparison,
    "problems": problem_list.list_problems,
    "cost": spending.cost_chart,
    "cost-table": spending.cost_table,
    "sessions": session_list.list_sessions,
    "count": run_list.count_runs,
    "values": run_list.suggestions,
}


class ApiRequest(NamedTuple):
    """One request, and who made it."""

    method: str
    path: list[str]  # the unquoted pieces after `api/`
    query: Query
    body: bytes = b""
    user: str = ""  # empty if nobody is known
    can_write: bool = True
    can_sign_out: bool = False


class Api:
    """Answers the web page's requests from one store."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._runs = open_runs.OpenRuns(location)
        self._runs_thread = ThreadPoolExecutor(1, "runs")
        self._aggregates = AggregateReader(location)
        self._aggregates_thread = ThreadPoolExecutor(1, "aggregates")

    async def answer(self, request: ApiRequest) -> Any:
        """Return a value to send as JSON. Raises RequestError, or CapybaraError if the store cannot be read."""
        if request.method == "POST":
            return await asyncio.to_thread(self._write, request)
        match request.path:
            case ["viewer"]:
                return {
                    name: getattr(request, name) for name in ("user", "can_write", "can_sign_out")
                } | await self._read(_store_facts, request)
            case ["runs"]:
                return await self._read(run_list.list_runs, request)
            case ["session"]:
                return await self._read(session_list.one_session, request)
            case [name] if name in _AGGREGATES:
                return await self._aggregate(_AGGREGATES[name], request)
            case ["problems", fingerprint]:
                return await self._aggregate(problem_list.one_problem, request, fingerprint)
            case ["runs", a, "diff", b]:
                return await self._read(open_runs.diff, request, a, b)
            case ["runs", name, *part]:
                asked = name, "/".join(part), request.query.get("revision")
                return await asyncio.wrap_future(self._runs_thread.submit(self._runs.answer, *asked))
        raise RequestError(404, "there is nothing here")

    def close(self) -> None:
        self._runs_thread.submit(self._runs.close)
        self._aggregates_thread.submit(self._aggregates.close)
        self._runs_thread.shutdown()
        self._aggregates_thread.shutdown()

    async def _aggregate(self, answer: Callable[..., T], request: ApiRequest, *names: str) -> T:
        def in_snapshot() -> T:
            with self._aggregates.view() as store, refused_with(400):
                return answer(store, request.query, *names)

        return await asyncio.wrap_future(self._aggregates_thread.submit(in_snapshot))

    async def _read(self, answer: Callable[..., T], request: ApiRequest, *names: str) -> T:
        def in_snapshot() -> T:
            with closing(LiveStore(self._location)) as live, live.view() as store, refused_with(400):
                return answer(store, request.query, *names)

        return await asyncio.to_thread(in_snapshot)

    def _write(self, request: ApiRequest) -> Document:
        if not request.can_write:
            raise RequestError(403, "this server only reads")
        match request.path:
            case ["runs", name, "scores"]:
                return writes.score(self._location, name, request.body, request.user)
            case ["problems", fingerprint, "mute"]:
                return writes.mute(self._location, fingerprint, request.body, request.user)
            case ["problems", fingerprint, "unmute"]:
                return writes.unmute(self._location, fingerprint)
        raise RequestError(405, "this can only be read")


def _store_facts(store: Reader, _: Query) -> Document:
    """Describe the store to the page. If it has no run in the last week, the page opens on all time."""
    newest = store.runs(RunFilter(until_ns=2**63 - 1), 1)
    return {"has_runs": bool(newest), "is_recent": bool(newest) and abs(store.now - newest[0].start_ns) < _WEEK_NS}
