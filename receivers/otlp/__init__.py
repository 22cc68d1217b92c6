"""The `otlp` receiver."""

from typing import Protocol

from ...pipeline.component import Context, Receiver
from .intake import Intake
from .settings import MIB, OtlpSettings


class Listener(Protocol):
    async def start(self) -> str:
        """Listen, and return the address."""

    async def close(self) -> None:
        """Take no new connections."""

    async def stop(self) -> None: ...


class OtlpReceiver(Receiver[OtlpSettings]):
    """Takes OTLP over gRPC and HTTP, as protobuf or JSON."""

    settings_type = OtlpSettings

    def __init__(self, settings: OtlpSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.addresses: dict[str, str] = {}  # host:port under `grpc` and `http`, once started
        self._listeners: list[Listener] = []

    async def start(self) -> None:
        self._intake = Intake(self.consumers, self.settings.max_in_flight_mib * MIB, self.log)
        # Each library is slow to import, so only a protocol that is on pays for its own.
        if grpc := self.settings.protocols.grpc:
            from .grpc import GrpcListener

            await self._listen("gRPC", GrpcListener(grpc, self._intake))
        if http := self.settings.protocols.http:
            from .http import HttpListener

            await self._listen("HTTP", HttpListener(http, self._intake, self.log))

    async def drain(self) -> None:
        for listener in self._listeners:
            await listener.close()
        await self._intake.drain()

    async def stop(self) -> None:
        while self._listeners:
            await self._listeners.pop().stop()

    async def _listen(self, protocol: str, listener: Listener) -> None:
        self._listeners.append(listener)
        self.addresses[protocol.lower()] = address = await listener.start()
        self.log.info("listening for OTLP/%s on %s", protocol, address)
