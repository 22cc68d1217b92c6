"""The Collector's keys under `service.telemetry`: the process's own logs and metrics."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, model_validator

from .listening import Endpoint, address_of
from .settings import Duration, Settings


class Sampling(Settings):
    """Of each kind of message in a `tick`, the `initial` ones are shown, and then one in `thereafter`."""

    enabled: bool = True
    tick: Duration = 10.0
    initial: NonNegativeInt = 10
    thereafter: NonNegativeInt = 0


class Logs(Settings):
    level: Annotated[Literal["DEBUG", "INFO", "WARN", "ERROR"], BeforeValidator(lambda v: str(v).upper())] = "INFO"
    encoding: Literal["console", "json"] = "console"
    output_paths: tuple[str, ...] = Field(default=("stderr",), min_length=1)
    initial_fields: dict[str, str | int | float | bool] = {}  # noqa: RUF012
    sampling: Sampling = Sampling()
    disable_caller: bool = True
    # What we do anyway. Any other value is an error.
    error_output_paths: tuple[Literal["stderr"], ...] = ("stderr",)
    disable_stacktrace: Literal[True] = True
    development: Literal[False] = False


class Prometheus(Settings):
    host: str = "localhost"
    port: int = Field(default=8888, ge=0, lt=2**16)
    without_type_suffix: bool = True
    # No series has a scope, or a unit to add to its name, so these two hold either way.
    without_scope_info: bool = True
    without_units: bool = True


class _PullExporter(Settings):
    prometheus: Prometheus = Prometheus()


class _Pull(Settings):
    exporter: _PullExporter


class _Reader(Settings):
    pull: _Pull


class Scrape(NamedTuple):
    endpoint: str
    type_suffix: bool


class Metrics(Settings):
    level: Annotated[
        Literal["none", "basic", "normal", "detailed"] | None, BeforeValidator(lambda v: v and str(v).lower())
    ] = None
    readers: tuple[_Reader, ...] = ()
    address: Endpoint | None = None

    @model_validator(mode="after")
    def _one_spelling(self) -> Self:
        if self.address and self.readers:
            raise ValueError("give readers or the older address, not both")
        return self

    @property
    def scrapes(self) -> list[Scrape]:
        if self.level == "none":
            return []
        if self.address:
            return [Scrape(self.address, type_suffix=False)]
        asked = [reader.pull.exporter.prometheus for reader in self.readers] or [Prometheus()] * bool(self.level)
        return [Scrape(address_of(each.host.strip("[]"), each.port), not each.without_type_suffix) for each in asked]


class _Traces(Settings):
    level: Literal["none"] = "none"


class Telemetry(Settings):
    logs: Logs = Logs()
    metrics: Metrics = Metrics()
    traces: _Traces = _Traces()
    resource: dict[str, str | None] = {}  # noqa: RUF012
    """Served as `target_info`, and added to each line of the log."""

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: value for key, value in self.resource.items() if value is not None}
