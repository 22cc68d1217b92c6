"""OTLP over gRPC. Handlers take raw bytes, so that the codec can mend what protobuf would refuse."""

import asyncio
from functools import partial
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from ...pipeline.batch import DataType
from ...pipeline.codec.service import SERVICES, STATUS_TRAILER
from ...pipeline.errors import CapybaraError, PermanentError, RetryableError
from .intake import UPLOAD_SECONDS, Admission, Intake, address_of, explaining_bind_errors, retry_delay
from .settings import MIB, GrpcSettings, host_and_port

_MAX_UPLOADS = 16


class GrpcListener:
    """Export is served as a stream of one message. On the wire that is the same, but we choose when to read it."""

    def __init__(self, settings: GrpcSettings, intake: Intake) -> None:
        self._endpoint = settings.endpoint
        self._intake = intake
        self._uploads = asyncio.Semaphore(_MAX_UPLOADS)
        self._deliveries: set[asyncio.Task[Any]] = set()
        self._server = grpc.aio.server(
            handlers=[
                grpc.method_handlers_generic_handler(
                    SERVICES[kind].name, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._handle, kind))}
                )
                for kind in intake.consumers
            ],
            options=[
                ("grpc.so_reuseport", 0),  # or a second process would silently take half of the traffic
                ("grpc.http2.bdp_probe", 0),  # or gRPC buffers megabytes of each call before we admit it
                ("grpc.max_receive_message_length", settings.max_recv_msg_size_mib * MIB),
            ],
        )

    async def start(self) -> str:
        host, port = host_and_port(self._endpoint)
        with explaining_bind_errors("gRPC", self._endpoint):
            # gRPC does not say why it cannot bind, and is content with one of a name's addresses. So try first.
            trial = await asyncio.get_running_loop().create_server(asyncio.Protocol, host or None, port)
            trial.close()
            try:
                port = self._server.add_insecure_port(address_of(host or "::", port))
            except RuntimeError:
                raise OSError("the address is not available") from None
        await self._server.start()
        return address_of(host or "::", port)

    async def close(self) -> None:
        """The port stays open until `stop`: the intake answers new calls with UNAVAILABLE."""

    async def stop(self) -> None:
        await self._server.stop(0.5)
        for delivery in self._deliveries:
            delivery.cancel()

    async def _handle(self, data_type: DataType, _: object, context: Any) -> bytes:
        # gRPC cancels a handler whose client hangs up, which must not stop a batch half way down the pipeline.
        delivery = asyncio.create_task(self._export(data_type, context))
        self._deliveries.add(delivery)
        delivery.add_done_callback(self._deliveries.discard)
        outcome = await asyncio.shield(delivery)
        if isinstance(outcome, bytes):
            return outcome
        code = grpc.StatusCode.INVALID_ARGUMENT if isinstance(outcome, PermanentError) else grpc.StatusCode.UNAVAILABLE
        status = Status(code=code.value[0], message=str(outcome))
        if code is grpc.StatusCode.UNAVAILABLE:
            retry = RetryInfo()
            retry.retry_delay.FromMilliseconds(round(retry_delay(outcome) * 1000))
            status.details.add().Pack(retry)
        context.set_code(code)
        context.set_details(status.message)
        context.set_trailing_metadata(((STATUS_TRAILER, status.SerializeToString()),))
        return b""

    async def _export(self, data_type: DataType, context: Any) -> bytes | CapybaraError:
        try:
            with Admission(self._intake) as admission:
                body = await self._read(context, admission)
                return (await self._intake.deliver(data_type, body)).SerializeToString()
        except CapybaraError as error:
            self._intake.note_refusal(error)
            return error.with_traceback(None)  # its frames hold the request

    async def _read(self, context: Any, admission: Admission) -> bytes:
        try:
            async with asyncio.timeout(UPLOAD_SECONDS), self._uploads:
                admission.hold(0)
                body = await context.read()
        except (TimeoutError, grpc.aio.BaseError):
            body = None
        if not isinstance(body, bytes):
            raise RetryableError("the request did not arrive whole, or is over max_recv_msg_size_mib")
        admission.hold(len(body))
        return body
