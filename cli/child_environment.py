"""The environment in which a command's telemetry comes to us, whole."""

from collections.abc import Mapping
from urllib.parse import quote

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_UNLESS_SET = {
    "OTEL_LOGS_EXPORTER": "otlp",
    "TRACELOOP_TRACE_CONTENT": "true",
    "AZURE_TRACING_GEN_AI_CONTENT_RECORDING_ENABLED": "true",
    "OTEL_BSP_SCHEDULE_DELAY": "200",  # so that little is lost if it dies without flushing
    "OTEL_BLRP_SCHEDULE_DELAY": "200",
}
# These would send traces elsewhere, send us another backend's credentials, or leave runs out.
_DROPPED = ("OTEL_EXPORTER_OTLP_", "OTEL_TRACES_SAMPLER", "OTEL_SDK_DISABLED", "TRACELOOP_HEADERS")


def environment(inherited: Mapping[str, str], endpoint: str, resource: Mapping[str, str]) -> dict[str, str]:
    """The protocol stays the user's choice: it decides which exporter must be installed, and `endpoint` takes all."""
    kept = {
        name: value for name, value in inherited.items() if name.endswith("_PROTOCOL") or not name.startswith(_DROPPED)
    }
    # The newer conventions take a place for the content, where the older take a boolean.
    newer = "gen_ai_latest_experimental" in inherited.get("OTEL_SEMCONV_STABILITY_OPT_IN", "")
    direct = _listed(inherited.get("no_proxy") or inherited.get("NO_PROXY"), "127.0.0.1")
    ours = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_INSECURE": "true",
        "OTEL_TRACES_EXPORTER": "otlp",
        "TRACELOOP_BASE_URL": endpoint,
        "PHOENIX_COLLECTOR_ENDPOINT": endpoint,
        "no_proxy": direct,
        "NO_PROXY": direct,
    }
    if resource:
        pairs = (f"{key}={quote(value, safe='')}" for key, value in resource.items())
        ours["OTEL_RESOURCE_ATTRIBUTES"] = _listed(inherited.get("OTEL_RESOURCE_ATTRIBUTES"), *pairs)
    return _UNLESS_SET | {_CAPTURE: "span_only" if newer else "true"} | kept | ours


def _listed(first: str | None, *more: str) -> str:
    return "*" if first == "*" else ",".join(filter(None, (first, *more)))
