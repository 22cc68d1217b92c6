"""The settings of `detect`."""

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from ...analysis.panel import PanelSettings
from ...pipeline.settings import Duration, Settings


class DetectSettings(Settings):
    only: tuple[str, ...] = ()
    """Turns off every detector but these."""
    detectors: PanelSettings = Field(default=PanelSettings(), validate_default=True)
    """Each detector's own settings, by its type."""
    settle: Duration = 1.0
    """How long after its root a run is judged, so that stragglers can come."""
    idle: Duration = 30.0
    """How long a run with no root must be quiet to count as over."""
    late_window: Duration = 24 * 3600.0
    """How long a run's signals are kept, so that a late span has it judged again."""
    max_open_runs: PositiveInt = 200_000
    """Past this many runs waiting to be judged, batches that open more are refused."""
    max_state_mib: PositiveInt = 2048
    """Past this size on disk, the oldest signals go before `late_window` is up."""

    @field_validator("only")
    @classmethod
    def _installed(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if unknown := [name for name in names if name not in PanelSettings.model_fields]:
            raise ValueError(f"{unknown[0]} is no detector; there are {', '.join(PanelSettings.model_fields)}")
        return names

    @field_validator("detectors")
    @classmethod
    def _narrowed(cls, detectors: PanelSettings, info: ValidationInfo) -> PanelSettings:
        only = info.data.get("only")
        off = {name: own.model_copy(update={"enabled": False}) for name, own in detectors if only and name not in only}
        return detectors.model_copy(update=off)
