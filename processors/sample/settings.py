"""The settings of `sample`."""

from pydantic import Field, PositiveFloat, PositiveInt

from capybara_collector.pipeline.settings import Duration, Settings


class SampleSettings(Settings):
    sampling_percentage: float = Field(default=10, ge=0, le=100)
    """The share of ordinary runs that is kept, by a hash of the trace id."""
    min_cost_usd: PositiveFloat = 1.0
    """A run whose priced calls cost this much is kept."""
    keep_scored: bool = True
    """Keep a run that gets a score. Turn it off if your app scores every run."""
    decision_wait: Duration = 60.0
    """How long a run must be quiet before it is sampled out. Keep it above the `idle` of `detect`."""
    open_wait: Duration = 15 * 60.0
    """How much longer a run with no root, or the id of a kept run, is sure to stay on disk."""
    late_window: Duration = 24 * 3600.0
    """How long a run that was sampled out stays on disk while there is room, in case a reason to keep it comes."""
    max_disk_mib: PositiveInt = 1024
    """Past this, the oldest sampled-out runs are deleted. If that is not enough, senders are asked to retry."""
