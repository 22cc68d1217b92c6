"""OTLP over HTTP."""

import asyncio
import logging
import math

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status

from ...pipeline.batch import DataType
from ...pipeline.codec import JSON, PROTOBUF, DecodeError, TooLargeError, UnsupportedError, decompress, encode_json
from ...pipeline.errors import CapybaraError, PermanentError, RetryableError
from .intake import UPLOAD_SECONDS, Admission, Intake, address_of, explaining_bind_errors, retry_delay
from .settings import HttpSettings, host_and_port

_CODES = {
    400: code_pb2.INVALID_ARGUMENT,
    404: code_pb2.UNIMPLEMENTED,
    405: code_pb2.UNIMPLEMENTED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    415: code_pb2.INVALID_ARGUMENT,
    503: code_pb2.UNAVAILABLE,
}


class HttpListener:
    def __init__(self, settings: HttpSettings, intake: Intake, log: logging.Logger) -> None:
        self._settings = settings
        self._intake = intake
        self._routes = {settings.url_path(data_type): data_type for data_type in intake.consumers}
        server = web.Server(self._handle, auto_decompress=False, access_log=None, logger=log)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.5)

    async def start(self) -> str:
        host, port = host_and_port(self._settings.endpoint)
        await self._runner.setup()
        with explaining_bind_errors("HTTP", self._settings.endpoint):
            await web.TCPSite(self._runner, host or None, port, backlog=1024).start()
        return address_of(*self._runner.addresses[0][:2])

    async def close(self) -> None:
        for site in self._runner.sites:
            await site.stop()

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        if (data_type := self._routes.get(request.path)) is None:
            return _refusal(request, 404, f"no pipeline takes this path; try {', '.join(self._routes)}")
        if request.method != "POST":
            return _refusal(request, 405, "OTLP requests are POSTed", {"Allow": "POST"})
        try:
            return _response(request, 200, await self._export(data_type, request))
        except CapybaraError as error:
            self._intake.note_refusal(error)
            if isinstance(error, PermanentError):
                status = {TooLargeError: 413, UnsupportedError: 415}.get(type(error), 400)
                return _refusal(request, status, str(error))
            # Not 429, which the Python SDK does not retry.
            return _refusal(request, 503, str(error), {"Retry-After": str(math.ceil(retry_delay(error)))})

    async def _export(self, data_type: DataType, request: web.BaseRequest) -> Message:
        # A web page can send neither of these types to another origin without a preflight, which we refuse.
        if request.content_type not in (PROTOBUF, JSON):
            raise UnsupportedError(f"the content type must be {PROTOBUF} or {JSON}")
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        with Admission(self._intake) as admission:
            body = decompress(encoding, await self._read(request, admission), self._settings.max_request_body_size)
            admission.hold(len(body))
            return await self._intake.deliver(data_type, body, request.content_type == JSON)

    async def _read(self, request: web.BaseRequest, admission: Admission) -> bytes:
        limit = self._settings.max_request_body_size
        if (request.content_length or 0) > limit:
            raise TooLargeError(limit)
        chunks: list[bytes] = []
        size = 0
        try:
            if request.content.is_eof():
                return request.content.read_nowait()
            if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            async with asyncio.timeout(UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    size += len(chunk)
                    if size > limit:
                        raise TooLargeError(limit)
                    admission.hold(size)
                    chunks.append(chunk)
        except OSError:
            raise RetryableError("the request's body did not arrive whole") from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise DecodeError("the request's body is not valid HTTP") from None
        return b"".join(chunks)


def _response(
    request: web.BaseRequest, status: int, message: Message, headers: dict[str, str] | None = None
) -> web.Response:
    if request.content_type == PROTOBUF:
        return web.Response(status=status, body=message.SerializeToString(), content_type=PROTOBUF, headers=headers)
    return web.Response(status=status, body=encode_json(message), content_type=JSON, headers=headers)


def _refusal(request: web.BaseRequest, status: int, why: str, headers: dict[str, str] | None = None) -> web.Response:
    return _response(request, status, Status(code=_CODES[status], message=why), headers)
