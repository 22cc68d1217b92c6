"""`init`, which sets up span export without ever raising in the host program."""

from __future__ import annotations

import logging
import os
from typing import TYPE_CHECKING, cast

from . import frameworks, replay

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

_log = logging.getLogger("capybara")


def init(*, service_name: str | None = None, endpoint: str | None = None) -> TracerProvider:
    """Export spans to capybara. Call it after setting up any provider of your own; later calls do nothing.

    `endpoint` is an OTLP/HTTP address, by default that of the OTEL_EXPORTER_OTLP_* variables, else a local capybara.
    Where tracing cannot start, it logs why and returns None.
    """
    if os.environ.get(replay.URL):
        replay.send_hello()
        frameworks.serve_imported()
    try:
        from .provider import install

        return install(service_name, endpoint)
    except ImportError as error:
        _log.warning("capybara: tracing is off, as it needs the `otel` extra: %s", error)
    except Exception as error:
        _log.warning("capybara: tracing is off: %s", error)
    return cast("TracerProvider", None)
