"""The Collector's keys for the OTLP receiver."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveInt, model_serializer, model_validator

from ...pipeline.batch import DataType
from ...pipeline.settings import Settings

MIB = 2**20


def host_and_port(endpoint: str) -> tuple[str, int]:
    """The host is empty for every interface."""
    host, colon, port = endpoint.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16) or "/" in host:
        raise ValueError(f"expected host:port, such as 127.0.0.1:4317, not {endpoint!r}")
    return host.strip("[]"), int(port)


def _checked(endpoint: str) -> str:
    host_and_port(endpoint)
    return endpoint


Endpoint = Annotated[str, AfterValidator(_checked)]
UrlPath = Annotated[str, AfterValidator(lambda path: "/" + path.removeprefix("/"))]


class GrpcSettings(Settings):
    endpoint: Endpoint = "127.0.0.1:4317"
    max_recv_msg_size_mib: int = Field(default=64, gt=0, lt=2048)
    """The largest request, after decompression."""


class HttpSettings(Settings):
    endpoint: Endpoint = "127.0.0.1:4318"
    max_request_body_size: PositiveInt = 64 * MIB
    """The largest request in bytes, after decompression."""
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
