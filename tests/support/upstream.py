"""An OTLP server to forward to, over real sockets, that answers as a test tells it to."""

import asyncio
import gzip
from dataclasses import dataclass, field
from functools import partial

import grpc
import zstandard
from aiohttp import web
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from capybara_collector.pipeline.batch import REQUEST_TYPES, DataType
from capybara_collector.pipeline.codec import decode_json
from capybara_collector.pipeline.codec.service import SERVICES, STATUS_TRAILER
from tests.support.otlp import spans_of

_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}


@dataclass
class Call:
    data_type: DataType
    wire: bytes
    headers: dict
    path: str = ""
    status: int = 0

    @property
    def request(self):
        return REQUEST_TYPES[self.data_type].FromString(self.wire)


@dataclass
class Answer:
    """The upstream's response. Over gRPC, the HTTP status is mapped to the equivalent code."""

    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


class Upstream:
    """An OTLP server. `answer` maps a Call to an Answer. `tls` is an SSLContext or gRPC's server credentials."""

    def __init__(self, protocol, answer=lambda call: Answer(), port=0, tls=None):
        self.protocol, self.answer, self.port, self._tls = protocol, answer, port, tls
        self.calls = []

    @property
    def taken(self):
        return [call for call in self.calls if call.status == 200]

    @property
    def names(self):
        """The names of the spans that it accepted."""
        return [s.name for s in spans_of(*(c.request for c in self.taken if c.data_type is DataType.TRACES))]

    async def __aenter__(self):
        if self.protocol == "http":
            runner = web.ServerRunner(web.Server(self._post, auto_decompress=False), shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
            self.port, self._stop = runner.addresses[0][1], runner.cleanup
            return self
        server = grpc.aio.server()
        for kind, service in SERVICES.items():
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(self._export, kind))}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.name, methods)])
        address = f"127.0.0.1:{self.port}"
        self.port = server.add_secure_port(address, self._tls) if self._tls else server.add_insecure_port(address)
        await server.start()
        self._stop = partial(server.stop, None)
        return self

    async def __aexit__(self, *_):
        await self._stop()

    def _record(self, call):
        self.calls.append(call)
        answer = self.answer(call)
        call.status = answer.status
        return answer

    async def _post(self, request):
        inflate = {"gzip": gzip.decompress, "zstd": zstandard.decompress, None: bytes}
        body = inflate[request.headers.get("Content-Encoding")](await request.content.read())
        kind = next((kind for kind in DataType if request.path.endswith(kind)), DataType.TRACES)
        if request.content_type == "application/json":
            body = decode_json(kind, body).SerializeToString()
        headers = {name.lower(): value for name, value in request.headers.items()}
        answer = self._record(Call(kind, body, headers, request.path_qs))
        return web.Response(status=answer.status, body=answer.body, headers=answer.headers)

    async def _export(self, kind, body, context):
        answer = self._record(Call(kind, body, dict(context.invocation_metadata())))
        if answer.status == 200:
            return answer.body
        status = Status()
        if "Retry-After" in answer.headers:
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": int(answer.headers["Retry-After"])}))
        trailers = ((STATUS_TRAILER, status.SerializeToString()),)
        return await context.abort(_GRPC_CODES[answer.status], answer.body.decode(), trailers)
