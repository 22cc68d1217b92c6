"""The settings of `detect`."""

from pydantic import PositiveInt

from capybara_collector.analysis.detector_set import PanelSettings
from capybara_collector.pipeline.settings import Duration, Settings


class DetectSettings(Settings):
    detectors: PanelSettings = PanelSettings()
    """Each detector's own settings, by its type."""
    settle: Duration = 1.0
    """How long after its root a run is judged, to let late spans arrive."""
    idle: Duration = 30.0
    """How long a run with no root must be quiet to count as over."""
    late_window: Duration = 24 * 3600.0
    """How long a run's signals are kept for late spans. After that, the run is read back from the store."""
    max_open_runs: PositiveInt = 200_000
    """Past this many runs waiting to be judged, batches that open more are refused."""
    max_state_mib: PositiveInt = 2048
    """Past this size on disk, the oldest signals are deleted before `late_window` is up."""
    before_workers: bool = False
    """For an edge before Kafka workers: detect only what `redact` hides (secrets, or all if content is dropped)."""
