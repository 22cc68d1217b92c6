"""The Collector's keys for the OTLP receiver."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_serializer, model_validator

from ...pipeline.batch import DataType
from ...pipeline.blocks import Block
from ...pipeline.extension import Auth
from ...pipeline.headers import HeaderName, Headers
from ...pipeline.listening import Endpoint, UrlPath
from ...pipeline.settings import Duration, Settings
from ...pipeline.tls import ServerTls

MIB = 2**20
UPLOAD_SECONDS = 60.0


class ProtocolSettings(Settings):
    endpoint: Endpoint
    tls: Block[ServerTls] = None
    auth: Block[Auth] = None
    include_metadata: bool = False
    """It lets other components read a request's headers. None of ours does, so either value holds."""


class ServerParameters(Settings):
    """0 is gRPC's own default."""

    max_connection_idle: Duration = 0.0
    max_connection_age: Duration = 0.0
    max_connection_age_grace: Duration = 0.0
    time: Duration = 0.0
    timeout: Duration = 0.0


class EnforcementPolicy(Settings):
    min_time: Duration = 0.0
    permit_without_stream: bool = False


class Keepalive(Settings):
    server_parameters: ServerParameters = ServerParameters()
    enforcement_policy: EnforcementPolicy = EnforcementPolicy()


class GrpcSettings(ProtocolSettings):
    endpoint: Endpoint = "127.0.0.1:4317"
    transport: Literal["tcp"] = "tcp"
    max_recv_msg_size_mib: int = Field(default=64, gt=0, lt=2048)
    """The largest request, after decompression."""
    max_concurrent_streams: NonNegativeInt = 0
    read_buffer_size: NonNegativeInt = 0
    write_buffer_size: NonNegativeInt = 0
    keepalive: Keepalive = Keepalive()

    @model_validator(mode="after")
    def _tls_is_possible(self) -> Self:
        if self.tls and self.tls.min_version != "1.2":
            raise ValueError("Python's gRPC cannot honour tls.min_version 1.3")
        return self


class Cors(Settings):
    allowed_origins: tuple[str, ...] = ()
    """`*` stands for any text."""
    allowed_headers: tuple[HeaderName | Literal["*"], ...] = ()
    exposed_headers: tuple[HeaderName, ...] = ()
    max_age: NonNegativeInt = 0


class HttpSettings(ProtocolSettings):
    endpoint: Endpoint = "127.0.0.1:4318"
    max_request_body_size: PositiveInt = 64 * MIB
    """The largest request in bytes, after decompression."""
    read_timeout: Duration = UPLOAD_SECONDS
    """How long a request's body may take to arrive. 0 is no limit."""
    cors: Cors = Cors()
    response_headers: Headers = {}  # noqa: RUF012
    traces_url_path: UrlPath = "/v1/traces"
    logs_url_path: UrlPath = "/v1/logs"
    metrics_url_path: UrlPath = "/v1/metrics"

    def url_path(self, data_type: DataType) -> str:
        return str(getattr(self, f"{data_type}_url_path"))

    @model_validator(mode="after")
    def _paths_differ(self) -> Self:
        if len(set(map(self.url_path, DataType))) < len(DataType):
            raise ValueError("traces, logs and metrics each need a URL path of their own")
        return self


class Protocols(Settings):
    """A protocol that is named is on, even with nothing under it. One that is left out is off."""

    grpc: GrpcSettings | None = None
    http: HttpSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_is_on(cls, value: Any) -> Any:
        if not value:
            raise ValueError("name at least one protocol: grpc or http")
        if isinstance(value, dict):
            return {name: {} if body is None else body for name, body in value.items()}
        return value

    @model_serializer(mode="wrap")
    def _off_is_left_out(self, serialise: Any) -> dict[str, Any]:
        return {name: body for name, body in serialise(self).items() if body is not None}


class OtlpSettings(Settings):
    protocols: Protocols = Protocols(grpc=GrpcSettings(), http=HttpSettings())
    max_in_flight_mib: PositiveInt = 32
    """While unanswered requests hold this much, others are asked to retry."""
