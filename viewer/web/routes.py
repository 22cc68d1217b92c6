"""Routes the requests of the web page's JSON API. The server has already decided who may make them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from multidict import MultiMapping

from capybara_collector.pipeline.storage.location import Location
from capybara_collector.viewer.web.api import OpenRuns, list_runs
from capybara_collector.viewer.web.api import RequestError as RequestError


class ApiRequest(NamedTuple):
    """One request, and who made it."""

    method: str
    path: list[str]  # the unquoted pieces after `api/`
    query: MultiMapping[str]
    body: bytes = b""
    user: str = ""  # empty if nobody is known
    can_write: bool = True


class Api:
    """Answers the web page's requests from one store."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._runs = OpenRuns(location)
        self._runs_thread = ThreadPoolExecutor(1, "runs")

    async def answer(self, request: ApiRequest) -> Any:
        """Return a value to send as JSON. Raises RequestError, or CapybaraError if the store cannot be read."""
        match request.path:
            case ["runs"]:
                return await asyncio.to_thread(list_runs, self._location, request.query)
            case ["runs", name, *part]:
                asked = name, "/".join(part), request.query.get("revision")
                return await asyncio.wrap_future(self._runs_thread.submit(self._runs.answer, *asked))
        raise RequestError(404, "there is nothing here")

    def close(self) -> None:
        self._runs_thread.submit(self._runs.close)
        self._runs_thread.shutdown()
