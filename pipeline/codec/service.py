"""OTLP's gRPC services: each data type's service name and response type."""

import math
from typing import Any, NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from capybara_collector.pipeline.batch import DataType

# The gRPC trailer that carries a google.rpc.Status, and so RetryInfo.
STATUS_TRAILER = "grpc-status-details-bin"


class Service(NamedTuple):
    """One data type's Export service."""

    name: str  # in gRPC
    response: Any
    rejected_field: str  # of the response's partial_success


def grpc_options(numbers: dict[str, float]) -> list[tuple[str, int]]:
    """Turn numeric settings into gRPC options. One that is 0 is omitted, and so keeps gRPC's default."""
    return [(name, math.ceil(min(number, 2**31 - 1))) for name, number in numbers.items() if number]


_PACKAGE = "opentelemetry.proto.collector"

SERVICES = {
    DataType.TRACES: Service(f"{_PACKAGE}.trace.v1.TraceService", ExportTraceServiceResponse, "rejected_spans"),
    DataType.LOGS: Service(f"{_PACKAGE}.logs.v1.LogsService", ExportLogsServiceResponse, "rejected_log_records"),
    DataType.METRICS: Service(
        f"{_PACKAGE}.metrics.v1.MetricsService", ExportMetricsServiceResponse, "rejected_data_points"
    ),
}
